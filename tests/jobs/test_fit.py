"""Jobs on machines whose cards are made up. torch can use none of them."""

import pytest

from dflash_core.kinds import load_results
from dflash_core.store import runs
from tests.support.jobs import after
from tests.support.tiny import tiny_pair

SHORT = ["--limit", 16, "--max-new-tokens", 8]


@pytest.mark.parametrize(
    ("command", "gib", "advice"),
    [
        (["bench", "--engine", "vllm", "--concurrency", 16], 80, "Lower the requests at once to"),
        (["bench", "--engine", "sglang", "--concurrency", "1,16"], 80, "or the draft length to"),
        (["bench", "--tree-budget", 4096], 80, "Lower the tree budget to"),
        (["bench", "--engine", "replay"], 24, "3 × Card 0 together, or an approximation"),
        (["calibrate"], 24, "3 × Card 0 together, or an approximation"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_is_queued(lens, gpus, starts, large_pair, command, gib, advice):
    gpus({"gib": gib})
    outcome = lens(*command, large_pair[0], "--target", large_pair[1], *SHORT)
    assert (outcome.status, advice in outcome.err, "--skip-memory-check" in outcome.err) == (2, True, True), outcome.err
    assert (runs.recent_runs(), starts()) == ([], [])


@pytest.fixture
def on_vllm(drafter, target):
    return ["bench", drafter, "--target", target, "--engine", "vllm", "--limit", 2]


def test_the_user_can_overrule_it(lens, gpus, starts, on_vllm):
    gpus({"gib": 2})
    assert lens(*on_vllm).status == 2
    assert lens(*on_vllm, "--skip-memory-check").status == 0
    assert "--skip-memory-check" in load_results(1).facts.command


def test_a_card_that_is_still_full_at_the_jobs_turn_ends_it_before_anything_is_hashed(lens, gpus, starts, on_vllm):
    gpus({"used_gib": 79})
    outcome = lens(*on_vllm)
    assert (outcome.status, "GPUs that other work is not using" in outcome.err) == (2, True), outcome.err
    assert runs.load_run(1).facts.target_sha256 is None and not starts()


def test_a_server_and_its_baseline_get_the_free_card_and_the_run_names_no_other(lens, gpus, starts, on_vllm):
    gpus({"used_gib": 60}, {"fault": "name"}, {})
    assert lens(*on_vllm).status == 0
    given = [
        (s["environment"]["CUDA_VISIBLE_DEVICES"], after("--gpu-memory-utilization", s["arguments"])) for s in starts()
    ]
    assert given == [("GPU-2abc", "0.92")] * 2
    assert runs.load_run(1).facts.hardware.startswith("Card 2; ")
    assert {gpu.name for sample in load_results(1).samples for gpu in sample.gpus} == {"Card 2"}


def test_a_card_that_torch_cannot_use_refuses_a_job_that_asked_for_it_and_others_say_so(lens, gpus, tmp_path):
    gpus({})
    pair = tiny_pair(tmp_path, "qwen3.5")
    bench = ["bench", pair.drafter.checkpoint.location, "--target", pair.target.checkpoint.location, "--limit", 1]
    asked = lens(*bench, "--gpu", 0)
    assert (asked.status, "NVML sees Card 0, but torch cannot use it" in asked.err) == (2, True), asked.err
    other = lens(*bench, "--max-new-tokens", 4)
    assert (other.status, other.err.count("This job runs on the CPU")) == (0, 1), other.err
    results = load_results(2)
    assert results.run.facts.hardware.startswith("no GPU; ") and not any(sample.gpus for sample in results.samples)
    assert results.run.facts.kernels == "PyTorch, without flash-linear-attention"
