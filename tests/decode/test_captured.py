"""Steps that are recorded once and then repeated on the same tensors, as CUDA graphs are."""

from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

from dflash_core.benchmark.request import BenchRequest
from dflash_core.decode.fixed import graphs, preparing, workspace
from dflash_core.decode.fixed.state import FixedState
from dflash_core.decode.generate import Decoder
from dflash_core.decode.speculation import Speculation
from dflash_core.pair.pair import open_pair
from dflash_core.runs.request import Sampling
from scripts.reporter import MemoryReporter, run_benchmark
from tests.support import tape
from tests.support.families import CASES, family_drafter
from tests.support.ggufs import tiny_target
from tests.support.in_process import ran
from tests.support.jobs import asking, steps_of
from tests.support.tiny import BLOCK, BY_TRANSFORMERS, GREEDY, tiny_pair, tiny_proposer, tiny_target_model

PROMPTS, LIMIT = [list(range(10, 90)), [5, 17, 42, 8]], 64
SAMPLED = Sampling(temperature=0.5, top_k=20, top_p=0.9, seed=3)


@pytest.fixture(autouse=True)
def recording(monkeypatch):
    monkeypatch.setattr(preparing, "recorder_for", lambda _: tape.record)


def steps_by(family, budget, sampling):
    """Each prompt's steps with a drafter and without, the buckets whose graphs ran, and the run's facts."""
    target, reporter, used = tiny_target_model(family), MemoryReporter(), set()
    ways = [Speculation(tiny_proposer(target), BLOCK - 1, budget), None]
    space = preparing.prepared_workspace(target, list(map(len, PROMPTS)), LIMIT, sampling, ways, reporter)
    for work, run in space.captured.items() if space else ():
        space.captured[work] = lambda work=work, run=run: used.add((work.way, work.bucket)) or run()
    found = [
        list(Decoder(target, prompt, LIMIT, sampling.for_prompt(index), way, space).steps())
        for index, prompt in enumerate(PROMPTS)
        for way in ways
    ]
    return found, used, reporter


@pytest.mark.parametrize(
    ("budget", "sampling"),
    [(0, GREEDY), (40, GREEDY), (0, SAMPLED), (40, SAMPLED)],
    ids=["chain", "tree", "sampled", "both"],
)
@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_recorded_steps_decode_whole_answers_across_a_buckets_edge(family, budget, sampling):
    expected, _, theirs = steps_by(family + BY_TRANSFORMERS, budget, sampling)
    found, used, ours = steps_by(family, budget, sampling)
    assert found == expected and (not budget or any(len(step.tokens) > 1 for step in found[0]))
    assert sorted((way, bucket > workspace.SMALLEST_BUCKET) for way, bucket in used) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert (ours.facts.decoding_step, ours.notes) == ("fixed shape, as CUDA graphs", [])
    assert theirs.facts.decoding_step == "transformers' pass, since a test says so"


def frozen_length():
    """The context's length becomes a Python number, which is right in an eager step."""
    score = FixedState.score

    def with_a_number(state, *arguments):
        with _disable_current_modes():
            number = int(state.length)
        with patch.object(state, "length", torch.full_like(state.length, number)):
            return score(state, *arguments)

    return patch.object(FixedState, "score", with_a_number)


def reading_by_the_host():
    return patch.object(workspace, "is_sound", lambda logits: torch.tensor([int(logits.amax().isfinite())]))


def test_a_frozen_number_would_spoil_the_answers(monkeypatch):
    monkeypatch.setattr(graphs, "_agree", lambda *_: True)
    with frozen_length():
        assert steps_by("qwen3", 0, GREEDY)[0] != steps_by(f"qwen3{BY_TRANSFORMERS}", 0, GREEDY)[0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(frozen_length, "gave another result than the eager one"), (reading_by_the_host, "the host read")],
)
def test_a_job_finds_a_faulty_capture_and_runs_every_step_eagerly_with_a_note(fault, cause):
    with fault():
        found, used, reporter = steps_by("qwen3", 0, GREEDY)
    assert found == steps_by(f"qwen3{BY_TRANSFORMERS}", 0, GREEDY)[0] and not used
    assert reporter.facts.decoding_step == "fixed shape" and cause in reporter.notes[0]


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    tiny_target(folder := tmp_path_factory.mktemp("hybrid") / "target", "qwen3.5", mtp=True)
    return folder


@pytest.mark.parametrize(
    ("case", "options"),
    [*((case, {}) for case in (*CASES, "mtp", "ngram")), ("dspark", {"min_confidence": 0.3})],
    ids=str,
)
def test_every_family_runs_captured_and_takes_the_eager_steps(hybrid, tmp_path, monkeypatch, case, options):
    work = {"prompts": asking("ab", "a b a b a"), "max_new_tokens": 16, "dtype": "float32"} | options
    if case in CASES:
        family_drafter(tmp_path / "drafter", hybrid, case)

    def run():
        if case in CASES:
            return ran(open_pair(str(tmp_path / "drafter"), str(hybrid)), **work)
        request = BenchRequest(target=str(hybrid), contenders=[{"method": case}], **work)
        run_benchmark(request, reporter := MemoryReporter())
        return reporter

    captured = run()
    monkeypatch.setattr(preparing, "recorder_for", lambda _: None)
    eager = run()
    assert [each.facts.decoding_step for each in (captured, eager)] == [preparing.CAPTURED, preparing.EAGER]
    assert steps_of(captured) == steps_of(eager)
    assert [record.token_ids for record in captured.records] == [record.token_ids for record in eager.records]
    assert all(record.draft_s for record in captured.records if not record.variant.is_baseline)


@pytest.mark.parametrize(
    ("family", "step"), [("llama", "fixed shape"), ("gemma3", "transformers' pass, since it is a Gemma3ForCausalLM")]
)
def test_a_run_records_its_step(lens, tmp_path, family, step):
    tiny_pair(tmp_path, family)
    pair = [tmp_path / "drafter.safetensors", "--target", tmp_path / "target"]
    assert lens("bench", *pair, "--limit", 1, "--max-new-tokens", 4, "--json").json["decoding_step"] == step
