"""Targets as GGUF files."""

import gguf
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from dflash_core.api import generate_config, open_pair
from dflash_core.decode.load_target import load_target
from dflash_core.describe.compare import compare, profile_of
from dflash_core.hardware.plan.caches import target_caches
from dflash_core.hardware.plan.prompts import prompt_lengths
from dflash_core.pair.examples import DEMO_TARGET, SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.prompts.prompt import SHIPPED_PROMPTS
from dflash_core.prompts.reading import load_prompts
from dflash_core.target.quantisation import TRANSFORMERS_GGUF_ARCHITECTURES
from dflash_core.target.target import read_target
from scripts.sparse_gguf import write_27b
from tests.support.ggufs import END, rewritten, tiny_target

FAMILIES = dict(
    zip(
        ["llama", "qwen2", "qwen3", "qwen3 moe", "qwen3.5", "qwen3.5 moe"], TRANSFORMERS_GGUF_ARCHITECTURES, strict=True
    )
)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_27b(tmp_path_factory.mktemp("27b") / "Qwen3.6-27B-Q4_K.gguf")


def test_the_27b_is_read_as_the_hybrid_that_it_was_converted_from(lens, large):
    converted, original = open_model(str(large)), open_model(SHAPES_TARGET)
    differing = {row.field for row in compare(profile_of(converted), profile_of(original)) if row.differs is not False}
    assert differing == {"format", "stored as", "bits a weight", "parameters", "vision parameters"}
    ours, theirs = (target_caches(read_target(each)) for each in (converted, original))
    assert [(c.size_bytes(4, 4) if hasattr(c, "conv_kernel") else c) for c in ours] == [
        (c.size_bytes(4, 4) if hasattr(c, "conv_kernel") else c) for c in theirs
    ]
    listed = lens("inspect", large, "--json").json
    assert (listed["kind"], listed["bits_a_weight"]) == ("target", 4.5)
    assert {"hybrid", "its own MTP head"} <= set(listed["traits"])
    assert listed["tensors"][0] == {"name": "token_embd.weight", "dtype": "Q4_K", "shape": [248320, 5120]}
    assert listed["bits_by_dtype"] == {"Q4_K": 4.5, "F32": 32}
    assert listed["metadata"]["tokenizer.ggml.tokens"] == "248,320 entries of STRING"


def test_it_gives_the_drafter_the_same_config(large):
    ours, theirs = (generate_config(open_pair(SHAPES_DRAFTER, target)) for target in (str(large), SHAPES_TARGET))
    assert ours.settings == theirs.settings


def test_only_llama_cpp_keeps_it_quantised(lens, large):
    plans = lens("plan", SHAPES_DRAFTER, "--target", large, "--card", "RTX 4090", "--drafts", 7, "--json").json[
        "engines"
    ]
    assert {name: plan["fits"] for name, plan in plans.items()} == {
        "torch": False,
        "vllm": False,
        "sglang": False,
        "llamacpp": True,
    }
    assert plans["torch"]["parts"]["target_weights"] == pytest.approx(53.8e9, rel=0.01)
    assert plans["llamacpp"]["parts"]["target_weights"] == pytest.approx((26.9e9 - 248320 * 5120) * 4.5 / 8, rel=0.01)
    assert plans["llamacpp"]["command"][:3] == ["llama-server", "-m", str(large)]
    assert "safetensors targets only" in plans["vllm"]["verdict"]


@pytest.mark.parametrize(
    ("pattern", "layers", "fits"),
    [(2, "2 full, 2 sliding", True), ([True, True, True, False], "1 full, 3 sliding", True), (None, None, None)],
)
def test_which_layers_have_the_window_is_unknown_unless_the_file_says(
    lens, tiny_ggufs, tmp_path, pattern, layers, fits
):
    values = {"llama.attention.sliding_window": 8, "llama.attention.sliding_window_pattern": pattern}
    target = rewritten(tiny_ggufs.target, tmp_path / "windowed.gguf", values)
    figures = profile_of(open_model(str(target))).figures
    assert (figures["sliding_window"], figures.get("layer_types")) == (8, layers)
    plan = lens("plan", tiny_ggufs.drafter, "--target", target, "--card", "RTX 4090", "--json").json
    assert plan["engines"]["llamacpp"]["fits"] is fits


@pytest.mark.parametrize(("architecture", "full"), [("gemma2", 2), ("gemma3", 0), ("gpt-oss", 2), ("cohere2", 1)])
def test_some_architectures_have_their_own_pattern(tiny_ggufs, tmp_path, architecture, full):
    values = {f"{architecture}.embedding_length": 64, f"{architecture}.attention.sliding_window": 8}
    path = rewritten(tiny_ggufs.target, tmp_path / "windowed.gguf", values | {"general.architecture": architecture})
    kinds = read_target(open_model(str(path))).layer_types
    assert (kinds.count("full_attention"), kinds.count("sliding_attention")) == (full, 4 - full)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_builtin_engine_gets_the_model_that_was_converted(tmp_path, family):
    checkpoint = open_model(str(tiny_target(tmp_path / "target", family)))
    assert checkpoint.gguf_architecture == FAMILIES[family]
    target, chat = load_target(checkpoint, torch.float32, lambda *_: None)
    tokens = torch.tensor([chat.encode_answer("<|im_start|>Some words, and 12 more.")])
    with torch.inference_mode():
        expected = AutoModelForCausalLM.from_pretrained(tmp_path / "target")(tokens).logits
        torch.testing.assert_close(target.model(tokens).logits, expected, atol=1e-3, rtol=1e-3)
    assert (tokens[0, 0], target.stop_tokens) == (END + 1, {END})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tensors": {"rope_freqs.weight": np.ones(16, np.float32)}}, "would drop its RoPE scaling"),
        ({"split_max_tensors": 20}, "split into parts"),
        ({"values": {"general.architecture": "granite", "granite.embedding_length": 64}}, "the architecture granite"),
    ],
)
def test_any_other_is_refused_by_name(lens, tiny_ggufs, tmp_path, changes, cause):
    target = rewritten(tiny_ggufs.target, tmp_path / "other.gguf", **changes)
    outcome = lens("bench", tiny_ggufs.drafter, "--target", target)
    assert outcome.status == 2 and cause in outcome.err and "Benchmark it on llama.cpp" in outcome.err


def test_prompts_are_counted_with_its_own_vocabulary_and_never_too_low(demo_gguf):
    prompts = load_prompts(SHIPPED_PROMPTS)
    counted, exact = (prompt_lengths(open_model(str(each)), prompts) for each in (demo_gguf, DEMO_TARGET))
    assert all(true <= ours <= 1.3 * true for ours, true in zip(counted, exact, strict=True))


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_a_quantised_one_is_unpacked(tmp_path, family):
    plain, kind = tiny_target(tmp_path / "target", family), gguf.GGMLQuantizationType.Q8_0
    matrices = (t for t in gguf.GGUFReader(plain).tensors if t.data.ndim == 2 and t.data.shape[1] % 32 == 0)
    packed = rewritten(
        plain, tmp_path / "q8.gguf", tensors={t.name: (gguf.quantize(t.data, kind), kind) for t in matrices}
    )
    models = (load_target(open_model(str(path)), torch.float32, lambda *_: None)[0].model for path in (plain, packed))
    with torch.inference_mode():
        exact, rounded = (model(torch.arange(20)[None]).logits for model in models)
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.1
