"""Exports to GGUF and back, read with llama.cpp's own package."""

import shlex
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.api import generate_config, open_pair
from dflash_core.benchmark.library_ranking import alike_in_library
from dflash_core.benchmark.summary import summarise
from dflash_core.checkpoint import values
from dflash_core.decode.load_drafter import read_weights
from dflash_core.families.base.fields import TARGET_KEY
from dflash_core.store import library
from tests.support.files import contents, write_json
from tests.support.ggufs import DFLASH2, MASK, exported, own_head, rewritten, stored_tensors, tiny_drafter
from tests.support.in_process import ran
from tests.support.jobs import after, asking

MIXED = {"layer_types": ("sliding_attention", "full_attention"), "sliding_window": 6}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(values, "PIECE_VALUES", 1024)


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


@pytest.mark.parametrize(
    ("dtype", "kind", "options"),
    [
        (torch.bfloat16, None, {}),
        (torch.bfloat16, "F32", MIXED | {"settings": {"rope_scaling": YARN, "a_trainers_key": [1]}}),
        (torch.float16, None, DFLASH2),
        (torch.float32, None, {"extra": own_head()}),
    ],
)
def test_there_and_back_gives_the_same_tensors_and_config(lens, tiny_ggufs, tmp_path, dtype, kind, options):
    source = tiny_drafter(tmp_path / "source", tiny_ggufs.target, dtype, **options)
    there = exported(source, tiny_ggufs.target, tmp_path / "there.gguf", kind)
    assert lens("export", there, "--target", tiny_ggufs.target, "-o", tmp_path / "back").status == 0
    before, back = (load_file(tmp_path / name / "model.safetensors") for name in ("source", "back"))
    torch.testing.assert_close(back, before, atol=0, rtol=0)
    before, back = (
        generate_config(open_pair(str(tmp_path / name), str(tiny_ggufs.target))) for name in ("source", "back")
    )
    recorded = before.for_target(back.document[TARGET_KEY])
    assert (back.settings, back.guessed) == (recorded.settings, before.guessed) and before.guessed


def test_a_file_without_our_record_gives_the_same_drafter(tiny_ggufs, tmp_path):
    changes = DFLASH2 | MIXED | {"is_causal": False, "rope_scaling": YARN, "mask_token_id": 0}
    source = tiny_drafter(tmp_path / "source", tiny_ggufs.target, **changes)
    foreign = rewritten(exported(source, tiny_ggufs.target, tmp_path / "ours.gguf"), tmp_path / "foreign.gguf")
    ours, theirs = (generate_config(open_pair(str(each), str(tiny_ggufs.target))) for each in (source, foreign))
    assert theirs.spec == ours.spec and not theirs.guessed


@pytest.mark.parametrize(("kind", "error"), [("BF16", 0.004), ("F16", 0.0005), ("F32", 0), ("Q8_0", 0.004)])
def test_each_type_holds_the_weights_and_loads_as_llama_cpp_unpacks_it(tiny_ggufs, tmp_path, kind, error):
    path = exported(tiny_ggufs.drafter_folder, tiny_ggufs.target, tmp_path / "d.gguf", kind.lower())
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert {(len(t.shape), t.tensor_type.name) for t in tensors.values()} == {(1, "F32"), (2, kind)}
    stored, name = tensors["blk.1.attn_q.weight"], "layers.1.self_attn.q_proj.weight"
    unpacked, original = (
        gguf.dequantize(stored.data, stored.tensor_type),
        load_file(tiny_ggufs.drafter_folder / "model.safetensors")[name],
    )
    assert error / 8 <= np.abs(unpacked - original.numpy()).max() / original.abs().max() <= error * 1.1
    loaded = read_weights(open_pair(str(path), str(tiny_ggufs.target)).drafter, original, lambda *_: None)
    assert np.array_equal(loaded[name], unpacked)


def test_the_metadata_and_the_command_are_llama_cpps(lens, tiny_ggufs, tmp_path):
    options = ["-o", tmp_path / "an export", "--format", "gguf", "--concurrency", 2, "--context-length", 100]
    (line,) = lens("export", tiny_ggufs.drafter_folder, "--target", tiny_ggufs.target, *options).out.splitlines()
    words, path = shlex.split(line), tmp_path / "an export" / "model.gguf"
    flags = {"-m": tiny_ggufs.target, "-md": path, "--spec-draft-n-max": 4, "-c": 200, "-np": 2}
    assert {flag: after(flag, words) for flag in flags} == {flag: str(value) for flag, value in flags.items()}
    expected = {
        "general.architecture": "dflash",
        "dflash.target_layers": [1, 3],
        "dflash.block_size": 5,
        "dflash.attention.sliding_window": 6,
        "dflash.attention.sliding_window_pattern": [True, True],
        "dflash.attention.causal": True,
        "tokenizer.ggml.mask_token_id": MASK,
    }
    assert expected.items() <= metadata(path).items()


def test_the_tokenizer_is_the_same_from_either_format_of_the_target(tiny_ggufs, tmp_path):
    from_folder = metadata(exported(tiny_ggufs.drafter_folder, tiny_ggufs.target_folder, tmp_path / "d.gguf"))
    from_gguf, targets = metadata(tiny_ggufs.drafter), metadata(tiny_ggufs.target)
    for key in (f"tokenizer.ggml.{name}" for name in ("model", "tokens", "token_type", "merges", "eos_token_id")):
        assert from_folder[key] == from_gguf[key] == targets[key]


def test_mending_leaves_the_tensors_and_other_keys_untouched(lens, tiny_ggufs, tmp_path):
    quantised = exported(tiny_ggufs.drafter_folder, tiny_ggufs.target, tmp_path / "q8.gguf", "Q8_0")
    faults = {"dflash.target_layers": [0, 2], "dflash.block_size": (5, "INT64"), "general.author": "someone"}
    wrong = rewritten(quantised, tmp_path / "wrong.gguf", faults, split_max_tensors=10)
    mending = ["--format", "gguf", "-o", mended := tmp_path / "mended.gguf", "--set", "target_layer_ids=[0,2]"]
    assert lens("export", wrong, "--target", tiny_ggufs.target, *mending).status == 0
    assert stored_tensors(mended) == stored_tensors(quantised)
    assert (metadata(mended)["dflash.target_layers"], metadata(mended)["general.author"]) == ([1, 3], "someone")
    assert lens("check", mended, "--target", tiny_ggufs.target, "--json").json["verdicts"]["llamacpp"] == "Loads"


def test_what_the_format_cannot_express_is_said_and_compare_shows_it(lens, tiny_ggufs, tmp_path):
    source = tiny_drafter(tmp_path / "source", tiny_ggufs.target, **MIXED)
    outcome = lens(
        "export",
        source,
        "--target",
        tiny_ggufs.target,
        "-o",
        tmp_path / "out",
        "--format",
        "gguf",
        "--gguf-type",
        "q8_0",
    )
    assert "one causal switch for all layers, but here only some are causal (0)" in outcome.err
    rows = lens("compare", source, tmp_path / "out", "--json").json["rows"]
    changed = {row["field"]: (row["a"], row["b"]) for row in rows if row["a"] != row["b"]}
    assert changed.keys() == {"causal layers", "format", "stored as", "bits a weight"}
    assert (changed["causal layers"], changed["format"]) == (("0", "none"), ("safetensors", "GGUF"))


def test_what_would_be_useless_is_refused_and_leaves_nothing(lens, tiny_ggufs, tmp_path, target):
    biased = tiny_drafter(tmp_path / "biased", tiny_ggufs.target, attention_bias=True)
    shutil.copytree(tiny_ggufs.drafter_folder, large := tmp_path / "large")
    weights = load_file(large / "model.safetensors")
    save_file(weights | {"fc.weight": weights["fc.weight"] * 1e6}, large / "model.safetensors")
    shutil.copytree(tiny_ggufs.target_folder, wordless := tmp_path / "wordless")
    (wordless / "tokenizer.json").unlink()
    for drafter, its_target, options, cause in [
        (biased, tiny_ggufs.target, [], "cannot express attention biases"),
        (large, tiny_ggufs.target, ["--gguf-type", "F16"], "which is beyond F16"),
        (large, tiny_ggufs.target, ["--gguf-type", "Q4_K"], "choose BF16, F16, F32, Q8_0"),
        (large, wordless, [], "has no tokenizer.json"),
    ]:
        outcome = lens("export", drafter, "--target", its_target, "-o", tmp_path / "out", "--format", "gguf", *options)
        assert outcome.status == 2 and cause in outcome.err, outcome.err
        assert not list(tmp_path.glob("out/*"))


def test_no_model_is_overwritten(lens, tiny_ggufs, tmp_path):
    (models := tmp_path / "models").mkdir()
    target, drafter, another, older = (models / f"{name}.gguf" for name in ("target", "drafter", "another", "older"))
    for path, source in ((target, "target"), (another, "target"), (drafter, "drafter"), (older, "drafter")):
        shutil.copy(getattr(tiny_ggufs, source), path)
    before, export = contents(models), ["export", drafter, "--target", target, "--format", "gguf", "-o"]
    for path, cause in {
        target: "names the target",
        another: "language model",
        drafter: "itself",
        models: "holds the target",
    }.items():
        assert cause in lens(*export, path, "--force").err
    assert "already exists" in lens(*export, older).err
    assert "need the format gguf" in lens(*export[:4], "-o", models / "new.gguf").err
    assert contents(models) == before
    assert "older.gguf.replaced-1" in lens(*export, older, "--force", "--set", "block_size=3").err
    assert contents(models).keys() - before.keys() == {"older.gguf.replaced-1/older.gguf"}
    assert contents(models)["older.gguf.replaced-1/older.gguf"] == before["older.gguf"]
    assert metadata(older)["dflash.block_size"] == 3


def test_the_printed_metadata_is_not_mistaken_for_a_config(lens, tiny_ggufs, tmp_path):
    pair = [tiny_ggufs.drafter_folder, "--target", tiny_ggufs.target]
    printed = lens("config", *pair, "--format", "gguf").json
    assert printed.items() <= (metadata(tiny_ggufs.drafter) | {"dflash.attention.layer_norm_rms_epsilon": 1e-6}).items()
    assert "lists GGUF keys" in lens("config", *pair, "--config", write_json(tmp_path / "keys.json", printed)).err


def test_vllm_is_launched_with_a_gguf_drafter_as_safetensors(lens, tiny_ggufs, starts):
    work = ["--engine", "vllm", "--limit", 2, "--max-new-tokens", 16]
    outcome = lens("bench", tiny_ggufs.drafter, "--target", tiny_ggufs.target_folder, *work)
    assert outcome.status == 0, outcome.err
    assert starts()[0]["config"]["dflash_config"]["target_layer_ids"] == [0, 2]


def test_replay_ranks_a_quantised_gguf_beside_its_source(tiny_ggufs, tmp_path):
    quantised = exported(tiny_ggufs.drafter_folder, tiny_ggufs.target, tmp_path / "q8.gguf", "Q8_0")
    pair = open_pair(str(tiny_ggufs.drafter_folder), str(tiny_ggufs.target))
    library.remember(str(quantised), "q8.gguf", "dflash", 0)
    assert [entry.location for entry in alike_in_library(pair)] == [str(quantised)]
    ranked = ran(
        pair, engine="replay", others=[str(quantised)], prompts=asking("One", "Two", "Three"), max_new_tokens=64
    )
    source, rounded = (summary.acceptance_length.value for summary in summarise(ranked.records))
    assert source > 1.2 and rounded == pytest.approx(source, rel=0.1)
