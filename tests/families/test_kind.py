import pytest

from dflash_core.describe.overview import overview
from dflash_core.errors import InputError
from dflash_core.pair.pair import SwappedError, open_model, open_pair
from tests.support.files import drafter_shapes, layer_shapes, target_shapes, write_tensors

PLAIN = drafter_shapes()
EAGLE = {"fc.weight": [64, 192], "midlayer.hidden_norm.weight": [64], "midlayer.self_attn.q_proj.weight": [64, 128]}
MTP = {"mtp.fc.weight": [64, 128]} | layer_shapes(1, 4, 1, 32, prefix="mtp.")


@pytest.mark.parametrize(
    ("tensors", "kind", "unmodelled"),
    [
        (PLAIN, "dflash", []),
        ({f"_orig_mod.model.{name}": shape for name, shape in PLAIN.items()}, "dflash", []),
        (PLAIN | {"lm_head.weight": [100, 64], "d2t": ("I64", [100]), "t2d": ("BOOL", [1000])}, "dflash", []),
        (PLAIN | {f"layers.{i}.self_attn.attention_sink_bias": [8] for i in (0, 1)}, "dflash", []),
        (PLAIN | {"markov_head.markov_w1.weight": [4]}, "dspark", ["markov_head.markov_w1.weight"]),
        (PLAIN | {"prefix_gru.weight_ih_l0": [4]}, "domino", ["prefix_gru.weight_ih_l0"]),
        (PLAIN | {"aux_hidden_norms.0.weight": [64]}, "laguna", ["aux_hidden_norms.0.weight"]),
        (EAGLE, "eagle3", []),
        (MTP, "mtp", []),
        (target_shapes() | MTP, "target", []),
        ({"conv.weight": [3, 3]}, "unknown", []),
    ],
    ids=range(11),
)
def test_a_checkpoint_is_known_by_its_tensors_not_its_name(tmp_path, tensors, kind, unmodelled):
    about = overview(open_model(str(write_tensors(tmp_path / "eagle3-dflash2-mtp.safetensors", tensors))))
    assert (about.kind, about.unmodelled) == (kind, unmodelled)
    assert ("its own MTP head" in about.traits) == (kind == "target")


def test_a_swapped_pair_says_so(drafter, target):
    with pytest.raises(SwappedError, match="swapped"):
        open_pair(str(target), str(drafter))


def test_what_is_no_drafter_is_refused(tmp_path, target):
    with pytest.raises(InputError, match=r'not a drafter that we know.*"conv\.weight"'):
        open_pair(str(write_tensors(tmp_path / "x.safetensors", {"conv.weight": [3]})), str(target))
