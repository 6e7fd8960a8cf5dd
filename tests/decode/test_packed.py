"""Weight packing rests on private torch operations, so it must notice when they change."""

import pytest
import torch

from dflash_core.decode import packed


def missing(self, x):
    raise AttributeError("_linear_pointwise")


@pytest.mark.parametrize("forward", [missing, lambda self, x: torch.zeros(len(x), 64)], ids=["missing", "wrong"])
def test_layers_stay_stock_if_the_operations_are_gone_or_wrong(monkeypatch, forward):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64))
    monkeypatch.setattr(packed.PackedLinear, "forward", forward)
    monkeypatch.setattr(packed, "_packing_works", packed._packing_works.__wrapped__)  # Without its cache.
    packed.pack_linears(model)
    assert type(model[0]) is torch.nn.Linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_this_torch_packs():
    packed.pack_linears(model := torch.nn.Sequential(torch.nn.Linear(64, 64)))
    assert type(model[0]) is packed.PackedLinear
