"""Weight packing rests on private torch operations, so it must notice when they change."""

import pytest
import torch

from dflash_core.decode import packed
from tests.support.tiny import FAMILIES, tiny_model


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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("family", FAMILIES)
def test_joined_layers_give_the_same_logits_and_hold_nothing(family):
    model, tokens = tiny_model(family), torch.arange(9)[None]
    expected = model(tokens).logits
    packed.join_linears(model)
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=1e-4)
    parts = [module for module in model.modules() if isinstance(module, packed.JoinedPart)]
    assert parts and not any(part.joined.waiting or part.joined.input is not None for part in parts)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_joined_layers_are_right_when_their_inputs_differ():
    layers, (first, second) = [torch.nn.Linear(8, 4), torch.nn.Linear(8, 6)], torch.randn(2, 3, 8)
    joined = packed.JoinedLinears(layers)
    for place, x in ((0, first), (1, second), (1, second)):
        torch.testing.assert_close(joined.output(place, x), layers[place](x))
