"""Benchmarks on a real llama.cpp, with tiny models."""

import json
import re
import shlex

import pytest

from dflash_core.api import open_pair
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.summary import summarise
from dflash_core.kinds import load_results
from dflash_core.store import runs
from scripts.dashboard import free_port
from scripts.reporter import MemoryReporter, run_benchmark
from scripts.served import served_by
from tests.support.families import LLAMA3, family_drafter
from tests.support.gemma4 import write_assistant, write_gemma4
from tests.support.ggufs import (
    COMMAND,
    DFLASH2,
    LLAMA_SERVER,
    as_a_fork_writes,
    exported,
    rewritten,
    stored_tensors,
    tiny_drafter,
    tiny_target,
)
from tests.support.in_process import ran
from tests.support.jobs import asking
from tests.support.like_llamacpp import draft_as_llama_cpp

pytestmark = pytest.mark.llamacpp

TEXTS = [f"Prompt number {number}, with some words." for number in range(10)]


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name, value in COMMAND.items():
        monkeypatch.setenv(name, value)
    (prompts := tmp_path / "prompts.txt").write_text("\n".join(TEXTS))
    return ["--engine", "llamacpp", "--prompts", prompts, "--max-new-tokens", 48, "--dtype", "float32", "--json"]


def builtin_lengths(drafter, target, **options):
    reporter = ran(open_pair(str(drafter), str(target)), prompts=asking(*TEXTS), max_new_tokens=48, **options)
    return [each.acceptance_length.value for each in summarise(reporter.records) if each.acceptance_length]


@pytest.mark.parametrize(("family", "changes"), [("llama", DFLASH2), ("qwen3.5", {})], ids=["DFlash2", "hybrid"])
def test_it_drafts_as_the_builtin_engine_does(lens, work, tmp_path, family, changes):
    target = tiny_target(tmp_path / "target", family)
    drafter = tiny_drafter(tmp_path / "drafter", target, **changes)
    outcome = lens("bench", drafter, "--target", target, *work)
    assert outcome.status == 0, outcome.err
    (expected,) = builtin_lengths(drafter, target)
    assert expected > 1.2 and outcome.json["acceptance_length"] == pytest.approx(expected, rel=0.01)
    assert outcome.json["identical_outputs"]
    served, plain = (each["tokens_per_s"]["value"] for each in outcome.json["variants"])
    assert outcome.json["speedup"] == pytest.approx(served / plain) and served != plain
    drafted = [record for record in load_results(1).records if record.acceptance]
    assert [1 + each.acceptance.steps + each.acceptance.accepted for each in drafted] == [48] * len(TEXTS)


def test_a_sweep_drafts_what_was_asked_even_beyond_the_block(lens, work, tiny_ggufs):
    sweep = ["--drafts", "2,6", "--concurrency", "1,2"]
    outcome = lens("bench", tiny_ggufs.drafter, "--target", tiny_ggufs.target, *work, *sweep)
    assert outcome.status == 0, outcome.err
    results = load_results(1)
    drafted = {(s.variant.drafts, s.variant.concurrency): len(s.by_position) for s in results.summaries if s.speedup}
    assert drafted == {(2, 1): 2, (2, 2): 2, (6, 1): 6, (6, 2): 6}
    assert {record.acceptance.drafts for record in results.records if record.acceptance} == {2, 6}
    assert "Other clients" not in outcome.err and "got a block of 7" in outcome.err


def test_a_gguf_runs_as_it_is_unless_it_must_be_mended(lens, work, tiny_ggufs):
    pair = [tiny_ggufs.drafter, "--target", tiny_ggufs.target]
    assert "a copy" not in lens("bench", *pair, *work, "--limit", 1).err
    assert f"-md {tiny_ggufs.drafter} " in runs.log_path(1).read_text()
    edited = lens("bench", *pair, *work, "--limit", 1, "--set", "mask_token_id=300")
    assert "a copy of drafter.gguf with another mask_token_id" in edited.err
    assert "mask_token_id=300" in runs.log_path(2).read_text()


def test_an_attached_server_on_its_defaults_is_replayed_at_its_own_draft_count(lens, work, tiny_ggufs, tmp_path):
    port, flags = free_port(), ["-m", tiny_ggufs.target, "-md", tiny_ggufs.drafter, "--spec-type", "draft-dflash"]
    with served_by(shlex.join(map(str, [*LLAMA_SERVER, *flags, "--port", port])), port, tmp_path / "log") as url:
        outcome = lens("bench", *work, "--url", url)
    assert "drafts 3 tokens a step, which is its default" in outcome.err
    replayed = lens("bench", tiny_ggufs.drafter, "--target", tiny_ggufs.target, "--replay-run", 1)
    assert "the engine gets what this config can give" in replayed.err
    assert load_results(2).request.draft_lengths == [3]


@pytest.mark.parametrize(
    ("family", "cache"), [("qwen3.5", "auto"), ("qwen3.5", "q8_0"), ("gemma4", "auto"), ("gemma4", "q4_0")]
)
def test_the_plan_has_the_caches_and_states_that_it_allocates(lens, tiny_ggufs, tmp_path, family, cache):
    if family == "gemma4":
        target = write_gemma4(tmp_path / "target.gguf", tiny_ggufs.target)
        drafter = write_assistant(tmp_path / "mtp-target.gguf", tiny_ggufs.target)
    else:
        target = tiny_target(tmp_path / "target", family)
        drafter = exported(tiny_ggufs.drafter_folder, target, tmp_path / "drafter.gguf")
    asked = ["--card", "T4", "--concurrency", 16, "--context-length", 2000, "--kv-cache-dtype", cache, "--json"]
    plan, port = lens("plan", drafter, "--target", target, *asked).json["engines"]["llamacpp"], free_port()
    command = [*LLAMA_SERVER, *plan["command"][1:], "--port", str(port), "-lv", "4"]
    with served_by(shlex.join(command), port, log := tmp_path / "log"):
        sizes = re.findall(r"(KV|RS) buffer size = +([\d.]+) MiB", log.read_text())
    for part, name in (("caches", "KV"), ("recurrent_states", "RS")):
        allocated = sum(float(size) for kind, size in sizes if kind == name) * 2**20
        print(f"{part}: {plan['parts'][part]:,} planned, {allocated:,.0f} logged")
        assert plan["parts"][part] == pytest.approx(allocated, rel=0.005)


def test_a_gemma4_folder_is_benchmarked_with_the_assistant_that_it_holds(lens, work, tiny_ggufs, tmp_path):
    (folder := tmp_path / "published").mkdir()
    write_gemma4(folder / "gemma-F32.gguf", tiny_ggufs.target)
    assistant = write_assistant(folder / "mtp-gemma-F32.gguf", tiny_ggufs.target)
    assert lens("check", folder, "--target", folder, "--json").json["engines"]["llamacpp"]["state"] == "loads"
    outcome = lens("bench", folder, "--target", folder, *work, "--limit", 2)
    assert outcome.status == 0 and outcome.json["identical_outputs"], outcome.err
    assert all(record.acceptance.drafted for record in load_results(1).records if not record.variant.is_baseline)
    assert f"/{assistant.name} --spec-type draft-mtp" in runs.log_path(1).read_text()


def test_a_head_in_an_mtp_file_is_planned_and_drafts_as_it_does_inside_its_target(lens, work, tiny_ggufs, tmp_path):
    whole = tiny_target(tmp_path / "whole", "qwen3.5", mtp=True)
    layers = [name for name in stored_tensors(whole) if name.startswith("blk.")]
    head = [name for name in layers if name.startswith("blk.4.")]
    (folder := tmp_path / "published").mkdir()
    own_file = rewritten(whole, folder / "mtp-a.gguf", tensors=dict.fromkeys(set(layers) - set(head)))
    without = {"qwen35.block_count": 4, "qwen35.nextn_predict_layers": None}
    target = rewritten(whole, folder / "a.gguf", without, dict.fromkeys(head))
    assert lens("check", own_file, "--target", target, "--json").json["engines"]["llamacpp"]["state"] == "loads"
    plan = lens("plan", tiny_ggufs.drafter, "--target", folder, "--card", "T4", "--json").json["engines"]["llamacpp"]
    assert list(plan["longest_context"]) == ["drafter", "mtp", "none"]
    inside, beside = (
        lens("bench", *asked, *work, "--limit", 4).json["acceptance_length"]
        for asked in (["--target", whole, "--method", "mtp"], [own_file, "--target", target])
    )
    assert inside == beside > 1.2


def test_a_forks_file_drafts_as_its_source_does_once_it_is_translated(lens, work, tiny_ggufs, tmp_path):
    fork = as_a_fork_writes(tiny_ggufs.drafter, tmp_path / "fork.gguf")
    assert "unknown model architecture" in lens("check", fork, "--target", tiny_ggufs.target, "--ask-engine").out
    outcome = lens("bench", fork, "--target", tiny_ggufs.target, *work)
    (expected,) = builtin_lengths(tiny_ggufs.drafter_folder, tiny_ggufs.target)
    assert expected > 1.1 and outcome.json["acceptance_length"] == pytest.approx(expected, rel=0.01)


def test_a_failed_start_quotes_its_cause(lens, work, tiny_ggufs, tmp_path):
    target = rewritten(tiny_ggufs.target, tmp_path / "target.gguf", tensors={"blk.2.ffn_up.weight": None})
    outcome = lens("bench", tiny_ggufs.drafter, "--target", target, *work)
    assert outcome.status == 1 and "did not start" in outcome.err and "blk.2.ffn_up.weight" in outcome.err


def test_what_it_cannot_run_is_refused_before_it_starts(lens, work, tiny_ggufs, monkeypatch):
    def refusal(target, *options):
        outcome = lens("bench", tiny_ggufs.drafter, "--target", target, *work, *options)
        assert outcome.status == 2 and not runs.recent_runs()
        return outcome.err

    assert "convert_hf_to_gguf.py" in refusal(tiny_ggufs.target_folder)
    assert "has no FP8 cache" in refusal(tiny_ggufs.target, "--kv-cache-dtype", "fp8_e4m3")
    assert "vLLM is given safetensors targets only" in refusal(tiny_ggufs.target, "--engine", "vllm")
    monkeypatch.setenv("DFLASH_LENS_LLAMACPP_COMMAND", "/nowhere/llama-server")
    assert "llama.cpp is not installed. Take a release" in refusal(tiny_ggufs.target)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("dspark aligned as dflash", {}),
        ("dspark rank 0", {}),
        ("dspark reduced head", {}),
        ("dspark", {"min_confidence": 0.3}),
        ("eagle3 normed residual", {}),
    ],
)
def test_the_other_families_draft_as_on_the_builtin_engine(lens, work, tiny_ggufs, tmp_path, case, options):
    drafter = family_drafter(tmp_path / "drafter", tiny_ggufs.target, case)
    outcome = lens(
        "bench", drafter, "--target", tiny_ggufs.target, *work, "--min-confidence", options.get("min_confidence", 0)
    )
    assert outcome.status == 0, outcome.err
    (expected,) = builtin_lengths(drafter, tiny_ggufs.target, **options)
    print(f"{case}: {outcome.json['acceptance_length']:.3f} on llama.cpp, {expected:.3f} built in")
    assert expected > 1.1 and outcome.json["acceptance_length"] == pytest.approx(expected, rel=0.01)
    assert outcome.json["identical_outputs"]


@pytest.mark.parametrize(("method", "family"), [("mtp", "qwen3.5"), ("ngram", "llama")])
def test_mtp_and_lookup_draft_as_ours_do_given_its_context_and_its_match(
    lens, work, tmp_path, monkeypatch, method, family
):
    """On a hybrid, it spends the step after each rejected lookup on replaying what it had accepted."""
    target = tiny_target(tmp_path / "target", family, mtp=method == "mtp")
    outcome = lens("bench", "--target", target, *work, "--method", method)
    assert outcome.status == 0, outcome.err
    draft_as_llama_cpp(monkeypatch)
    asked = {"prompts": asking(*TEXTS), "max_new_tokens": 48, "contenders": [{"method": method}]}
    run_benchmark(BenchRequest(target=str(tmp_path / "target"), **asked), reporter := MemoryReporter())
    (ours,) = [each.acceptance_length.value for each in summarise(reporter.records) if each.acceptance_length]
    print(f"{method}: {outcome.json['acceptance_length']:.3f} on llama.cpp, {ours:.3f} built in")
    assert ours > 1.2 and outcome.json["acceptance_length"] == pytest.approx(ours, rel=0.01)


@pytest.mark.parametrize("scaling", [None, LLAMA3])
def test_an_eagle3_with_a_norm_before_fc_and_llama_3s_rope_drafts_as_the_builtin_engine_does(
    lens, work, tmp_path, scaling
):
    target = tiny_target(tmp_path / "target")
    drafter = family_drafter(tmp_path / "drafter", target, "eagle3 normed taps")
    (drafter / "config.json").write_text(
        lens("config", drafter, "--target", target, "--set", f"rope_scaling={json.dumps(scaling)}").out
    )
    outcome = lens("bench", drafter, "--target", target, *work)
    assert outcome.status == 0, outcome.err
    own = ran(open_pair(str(drafter), str(target)), prompts=asking(*TEXTS), max_new_tokens=48).records
    served = load_results(1).records
    assert [r.acceptance.accepted for r in served if r.acceptance] == [
        r.acceptance.accepted for r in own if r.acceptance
    ]
