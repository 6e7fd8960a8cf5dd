import json
import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from dflash_core.api import InputError, export_drafter, generate_config, open_pair
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.dflash.fields import FIELDS
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support.files import drafter_shapes, write_json
from tests.support.jobs import after


def export(drafter, target, folder, **options):
    pair = open_pair(str(drafter), str(target))
    return export_drafter(pair, generate_config(pair), folder, **options)


@pytest.mark.parametrize("prefix", ["model.", "module.", "_orig_mod.module."])
def test_shards_are_merged_prefixes_removed_and_the_source_left_alone(target, tmp_path, prefix):
    chance, source = np.random.default_rng(0), tmp_path / "source"
    weights = {name: chance.random(shape, np.float32) for name, shape in drafter_shapes().items()}
    source.mkdir()
    for i in (0, 1):
        shard = {prefix + name: weights[name] for name in list(weights)[i::2]}
        save_file(shard, source / f"model-0000{i + 1}-of-00002.safetensors")
    (source / "mask_embedding.pt").write_bytes(b"never opened")
    before = {path: path.read_bytes() for path in source.iterdir()}
    out = export(source, target, tmp_path / "out")
    np.testing.assert_equal(load_file(out / "model.safetensors"), weights)
    assert (out / "mask_embedding.pt").read_bytes() == b"never opened"
    assert {path: path.read_bytes() for path in source.iterdir()} == before


def test_nothing_is_overwritten_unasked_and_never_the_source(drafter, target, tmp_path):
    mine = write_json(tmp_path / "out" / "config.json", {"mine": 1})
    with pytest.raises(InputError, match=r"already holds config\.json"):
        export(drafter, target, mine.parent)
    assert json.loads(mine.read_text()) == {"mine": 1}
    export(drafter, target, mine.parent, overwrite=True)
    assert json.loads(mine.read_text())["head_dim"] == 16
    assert json.loads((tmp_path / "out.replaced-1" / "config.json").read_text()) == {"mine": 1}
    with pytest.raises(InputError, match="own folder"):
        export(drafter, target, drafter.parent, overwrite=True)


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"layer_types": [SLIDING] * 2, "sliding_window": 64},
        {"layer_types": [SLIDING] * 2, "sliding_window": 64, "is_causal": False},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}, "block_size": 8},
    ],
)
def test_the_speculators_format_goes_there_and_back(drafter, target, edits):
    pair = open_pair(str(drafter), str(target))
    config = generate_config(pair).with_values(edits | {"mine": "kept"})
    written = formatted(pair, config, Format.SPECULATORS)
    assert written["aux_hidden_state_layer_ids"] == [2, 6, 10]
    write_json(drafter.with_name("config.json"), written)
    back = generate_config(open_pair(str(drafter), str(target)))
    assert {name for name in FIELDS if back[name] != config[name]} <= {"draft_vocab_size"}
    assert back.document["mine"] == "kept"


def test_masks_that_the_speculators_format_cannot_express_are_warned_of(lens, drafter, target, tmp_path):
    mixed = ["--set", f"layer_types={json.dumps([SLIDING, FULL])}", "--set", "sliding_window=64"]
    arguments = ["export", drafter, "--target", target, "--format", "speculators", "-o"]
    assert "vLLM makes every layer causal" in lens(*arguments, tmp_path / "mixed", *mixed).err
    assert "causal" not in lens(*arguments, tmp_path / "full").err.partition("warning")[2]


def test_the_serve_commands_are_quoted_and_count_drafts_each_engines_way(lens, drafter, target, tmp_path):
    folder = tmp_path / "it's $(here)"
    vllm, sglang = map(shlex.split, lens("export", drafter, "--target", target, "-o", folder).out.splitlines())
    assert json.loads(vllm[-1]) == {"method": "dflash", "model": str(folder), "num_speculative_tokens": 15}
    assert sglang[-3:] == [str(folder), "--speculative-num-draft-tokens", "16"]
    assert [after(flag, vllm) for flag in ("--max-model-len", "--max-num-seqs")] == ["4096", "1"]
    assert [after(flag, sglang) for flag in ("--context-length", "--max-running-requests")] == ["4096", "1"]
