"""The review for llama.cpp. Its verdicts on GGUF files are held against a real llama.cpp."""

import json
import shlex
import shutil

import gguf
import httpx2
import numpy as np
import pytest

from dflash_core.api import open_pair, review_config
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.review.verdict import State, for_engine, verdicts
from scripts.dashboard import free_port
from scripts.served import ServerExitedError, served_by
from tests.support.files import write_json
from tests.support.ggufs import (
    LLAMA_SERVER,
    VOCABULARY,
    as_a_fork_writes,
    exported,
    own_head,
    rewritten,
    stored_tensors,
    tiny_drafter,
    tiny_target,
)

WINDOW, PATTERN = "dflash.attention.sliding_window", "dflash.attention.sliding_window_pattern"
NO_WINDOW = {WINDOW: None, PATTERN: None, "dflash.attention.causal": None}
OTHER_TOKENS = {"tokenizer.ggml.tokens": [f"t{i}" for i in range(VOCABULARY)]}


def judged(drafter, target):
    """llama.cpp's verdict, and its errors and warnings by field."""
    findings = review_config(open_pair(str(drafter), str(target)))
    faults = {f.field: f for f in for_engine(findings, "llamacpp") if f.severity != "note"}
    return next(verdict for verdict in verdicts(findings) if verdict.engine == "llamacpp"), faults


def really_drafts(drafter, target, log):
    port, flags = free_port(), ["-m", target, "-md", drafter, "--spec-type", "draft-dflash", "-c", 256]
    try:
        with served_by(shlex.join(map(str, [*LLAMA_SERVER, *flags, "--port", port])), port, log) as url:
            asked = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 12, "temperature": 0}
            return (
                httpx2.post(f"{url}/v1/chat/completions", json=asked, trust_env=False).json()["timings"]["draft_n"] > 0
            )
    except (ServerExitedError, httpx2.TransportError):
        return False


@pytest.mark.parametrize(
    ("field", "runs", "changes"),
    [
        (None, True, {}),
        (None, True, {"values": {"tokenizer.ggml.model": "llama"}}),
        ("block_size", True, {"values": {"dflash.block_size": None}}),
        ("tokenizer", True, {"values": OTHER_TOKENS}),
        ("mask_token_id", False, {"values": {"tokenizer.ggml.mask_token_id": None}}),
        ("target_layer_ids", False, {"values": {"dflash.target_layers": None}}),
        ("target_layer_ids", False, {"values": {"dflash.target_layers": [1, 4]}}),
        ("layer_types", False, {"values": {PATTERN: None}}),
        ("block_size", False, {"values": {"dflash.block_size": (5, "INT32")}}),
        ("head_dim", False, {"values": {"dflash.attention.value_length": None}}),
        ("intermediate_size", False, {"values": {"dflash.feed_forward_length": 96}}),
        ("tokenizer.ggml.merges", False, {"values": {"tokenizer.ggml.merges": None}}),
        ("output_norm.weight", False, {"tensors": {"output_norm.weight": np.ones(64, np.float16)}}),
        ("layers.1.mlp.up_proj.weight", False, {"tensors": {"blk.1.ffn_up.weight": None}}),
    ],
)
def test_a_verdict_on_a_file_is_what_llama_cpp_does(tiny_ggufs, tmp_path, field, runs, changes):
    drafter = rewritten(tiny_ggufs.drafter, tmp_path / "changed.gguf", **changes)
    verdict, faults = judged(drafter, tiny_ggufs.target)
    assert list(faults) == [field] * bool(field)
    assert verdict.summary.startswith("Loads" if runs else "Does not run")
    assert really_drafts(drafter, tiny_ggufs.target, tmp_path / "log") == runs


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "qwen3 moe", "qwen3.5 moe"])
def test_a_verdict_on_a_target_is_what_llama_cpp_does(tiny_ggufs, tmp_path, family):
    target = tiny_target(tmp_path / "target", family)
    drafter = exported(tiny_ggufs.drafter_folder, target, tmp_path / "drafter.gguf")
    assert (
        (judged(drafter, target)[0].state is State.LOADS)
        == really_drafts(drafter, target, tmp_path / "log")
        == (family != "qwen2")
    )


def test_ids_without_the_plus_one_are_named_as_that(tiny_ggufs, tmp_path):
    wrong = rewritten(tiny_ggufs.drafter, tmp_path / "d.gguf", {"dflash.target_layers": [0, 2]})
    verdict, faults = judged(wrong, tiny_ggufs.target)
    assert verdict.state is State.FAILS and faults["target_layer_ids"].suggested == [0, 2]
    assert "without the plus one" in faults["target_layer_ids"].message


@pytest.mark.parametrize("evidence", ["record", "config.json"])
def test_what_a_conversion_lost_is_found_from_its_source(tiny_ggufs, tmp_path, evidence):
    changes = NO_WINDOW | {"dflash.block_size": 16}
    wrong = rewritten(tiny_ggufs.drafter, tmp_path / "d.gguf", changes, keep_record=evidence == "record")
    if evidence == "config.json":
        noted = {
            f.field for f in review_config(open_pair(str(wrong), str(tiny_ggufs.target))) if "converter" in f.message
        }
        assert noted == {"block_size", "sliding_window"} and not judged(wrong, tiny_ggufs.target)[1]
        shutil.copy(tiny_ggufs.drafter_folder / "config.json", tmp_path)
    faults = judged(wrong, tiny_ggufs.target)[1]
    assert {field: finding.suggested for field, finding in faults.items()} == {"sliding_window": 6, "block_size": 5}
    assert "lost its window" in faults["sliding_window"].message


def test_an_edited_config_is_not_what_the_file_runs(lens, tiny_ggufs):
    checked = lens(
        "check", tiny_ggufs.drafter, "--target", tiny_ggufs.target, "--set", "mask_token_id=300", "--json"
    ).json
    assert any("The file has mask_token_id 259, but this config has 300" in f["message"] for f in checked["findings"])
    assert checked["verdicts"]["llamacpp"] == "Unknown: the file does not have this config yet"
    assert checked["verdicts"]["vllm"] == "Does not run: a GGUF drafter"


def test_offsets_in_d2t_are_an_error_that_an_export_mends(lens, tiny_ggufs, tmp_path):
    source = tiny_drafter(tmp_path / "source", tiny_ggufs.target, extra=own_head())
    sound = exported(source, tiny_ggufs.target, tmp_path / "sound.gguf")
    assert next(t.data.tolist() for t in gguf.GGUFReader(sound).tensors if t.name == "d2t") == [5, 6, 64, 65, 66, 300]
    assert judged(sound, tiny_ggufs.target)[0].summary == "Loads"
    assert really_drafts(sound, tiny_ggufs.target, tmp_path / "log")
    wrong = rewritten(sound, tmp_path / "wrong.gguf", tensors={"d2t": own_head()["d2t"].numpy()})
    assert judged(wrong, tiny_ggufs.target)[0].summary == "Runs wrongly: d2t"
    lens("export", wrong, "--target", tiny_ggufs.target, "--format", "gguf", "-o", tmp_path / "mended.gguf")
    assert stored_tensors(tmp_path / "mended.gguf") == stored_tensors(sound)


@pytest.mark.parametrize(
    ("field", "removed", "added"),
    [
        ("is_causal", ["is_causal"], {}),
        (None, ["block_size"], {}),
        ("mask_token_id", ["dflash_config.mask_token_id"], {"mask_token_id": 259}),
        (None, ["dflash_config.target_layer_ids"], {"target_layer_ids": [0, 2]}),
        ("use_sliding_window", ["use_sliding_window"], {}),
        ("sliding_window", ["layer_types"], {"max_window_layers": 0}),
    ],
)
def test_before_conversion_it_says_what_the_converter_would_lose(tiny_ggufs, tmp_path, field, removed, added):
    shutil.copytree(tiny_ggufs.drafter_folder, folder := tmp_path / "drafter")
    config = json.loads((folder / "config.json").read_text()) | {"is_causal": True}
    write_json(folder / "config.json", config)
    assert judged(folder, tiny_ggufs.target_folder)[0].summary == "Loads"
    for parent, _, key in (path.rpartition(".") for path in removed):
        del config.get(parent, config)[key]
    write_json(folder / "config.json", config | added)
    faults = judged(folder, tiny_ggufs.target_folder)[1]
    assert list(faults) == ([field] if field else [])
    assert all("llama.cpp" in finding.message + finding.consequence for finding in faults.values())


def test_the_27b_drafters_causality_is_a_warning_for_llama_cpp_alone(lens):
    verdict, faults = judged(SHAPES_DRAFTER, SHAPES_TARGET)
    assert (verdict.summary, list(faults)) == ("Loads, with 1 warning", ["is_causal"])
    assert "warning" not in lens("config", SHAPES_DRAFTER, "--target", SHAPES_TARGET).err


def test_a_forks_plain_drafter_is_translated_on_export_and_another_layout_is_only_listed(lens, tiny_ggufs, tmp_path):
    fork = as_a_fork_writes(tiny_ggufs.drafter, tmp_path / "fork.gguf")
    verdict, faults = judged(fork, tiny_ggufs.target)
    assert verdict.state == "fails" and list(faults) == ["general.architecture"]
    translated = exported(fork, tiny_ggufs.target, tmp_path / "translated.gguf")
    assert stored_tensors(translated) == stored_tensors(tiny_ggufs.drafter)
    keys = [
        {key: text for key, text in open_model(str(each)).metadata.items() if not key.startswith("dflash_lens.")}
        for each in (translated, tiny_ggufs.drafter)
    ]
    assert keys[0] == keys[1]

    other = rewritten(tiny_ggufs.drafter, tmp_path / "other.gguf", {"general.architecture": "gemma4-dflash-draft"})
    assert lens("inspect", other, "--json").json["kind"] == "unknown"
    assert "its GGUF architecture is gemma4-dflash-draft" in lens("check", other, "--target", tiny_ggufs.target).err
