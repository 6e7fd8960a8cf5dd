import pytest

from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.checkpoint.table import index_ranges, tensor_rows
from dflash_core.pair.examples import SHAPES_TARGET, open_example
from tests.support.files import write_tensors

Q, NORM = "layers.0.self_attn.q_proj", {"layers.0.input_layernorm.weight": [64]}


def test_repeated_layers_fold_into_one_row(drafter):
    checkpoint = open_checkpoint(str(drafter))
    rows = {row.name: row for row in tensor_rows(checkpoint, fold=True)}
    row = rows["layers.*.self_attn.q_proj.weight"]
    assert (row.count, row.layers, row.part, row.parameters, row.size_bytes) == (2, "0–1", "attention", 16384, 32768)
    assert (len(rows), len(tensor_rows(checkpoint, fold=False))) == (14, 25)
    assert sum(row.parameters for row in rows.values()) == checkpoint.parameters


@pytest.mark.parametrize(
    ("indexes", "text"), [([0, 1, 2, 4], "0–2, 4"), (list(range(3, 64, 4)), "3, 7, …, 63"), ([], "")]
)
def test_index_ranges(indexes, text):
    assert index_ranges(indexes) == text


@pytest.mark.parametrize(
    ("stored", "scheme"),
    [
        ({"weight": ("F8_E4M3", [128, 64]), "weight_scale": ("F32", [1])}, "FP8"),
        ({"weight_packed": ("I32", [128, 8]), "weight_scale": [128, 2], "weight_shape": ("I64", [2])}, "packed INT4"),
        ({"weight": ("U8", [128, 32]), "weight_scale": ("F8_E4M3", [128, 4]), "weight_scale_2": ("F32", [])}, "NVFP4"),
        ({"qweight": ("I32", [8, 128]), "qzeros": ("I32", [2, 16]), "scales": [2, 128]}, "GPTQ"),
        ({"qweight": ("I32", [64, 16]), "qzeros": ("I32", [2, 16]), "scales": [2, 128]}, "AWQ"),
    ],
)
def test_a_quantised_weight_has_its_logical_shape(tmp_path, stored, scheme):
    path = write_tensors(tmp_path / "m.safetensors", {f"{Q}.{name}": t for name, t in stored.items()} | NORM)
    checkpoint = open_checkpoint(str(path))
    weight = checkpoint.weights[0]
    assert (weight.name, weight.shape, checkpoint.parameters) == (f"{Q}.weight", (128, 64), 128 * 64 + 64)
    assert scheme in weight.quantisation


def test_a_packed_shape_is_never_taken_for_a_size(tmp_path):
    checkpoint = open_checkpoint(str(write_tensors(tmp_path / "m.safetensors", {"fc.weight_packed": ("I32", [8, 8])})))
    assert (checkpoint.weights[0].shape, checkpoint.parameters) == (None, None)


@pytest.mark.parametrize(
    ("search", "count"),
    [
        ("layers.0.", 25),
        ("LAYERS.*.MLP  up_proj", 65),
        ("17408x5120", 130),
        ("[5120, 17408]", 65),
        ("5120 × 17408 mtp", 1),
        ("17408", 195),
        ("(248320,5120)", 2),
        ("[17408]", 0),
    ],
)
def test_a_search_finds_the_same_tensors_folded_or_not(search, count):
    checkpoint = open_example(SHAPES_TARGET)
    assert [sum(row.count for row in tensor_rows(checkpoint, fold, search)) for fold in (True, False)] == [count] * 2
