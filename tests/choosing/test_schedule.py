"""A draft length for each load, on records that can be worked by hand and on a stand-in server."""

import json

import pytest

from dflash_core.benchmark.server.passes import SCHEDULED
from dflash_core.benchmark.summary import summarise
from dflash_core.choosing.schedule import Trial, best_by_load, best_fixed, proposed_schedule, trial_figures, trial_loads
from dflash_core.choosing.sweep import could_win
from dflash_core.kinds import load_results
from dflash_core.runs.records import Variant
from dflash_core.store import runs
from tests.support.adapting import prompts_file
from tests.support.jobs import after
from tests.support.made_runs import named, passes, plain

SECONDS = {1: (1.0, 1.5, 2.4), 4: (2.2, 1.7, 1.6), 32: (9, 3, 2.6)}
"""By load, of DFlash at 7 and at 3 drafts, and of MTP. Plain decoding takes 2.5."""
RECORDS = [
    record
    for load, (long, short, mtp) in SECONDS.items()
    for record in [
        *plain(load=load),
        *passes("dflash", 7, 3, long, load),
        *passes("dflash", 3, 2, short, load),
        *passes("mtp", 3, 1, mtp, load),
    ]
]


def test_each_load_has_its_best_and_a_server_gets_one_methods_lengths():
    summaries = summarise(RECORDS)
    best = [(each.variant.method, each.variant.drafts) for each in best_by_load(summaries).values()]
    assert best == [("dflash", 7), ("mtp", 3), ("plain", 0)]
    longest, schedule = proposed_schedule(summaries, 64)
    assert (longest, schedule) == (Variant(method="dflash", drafts=7), [(1, 2, 7), (3, 11, 3), (12, 64, 0)])
    assert trial_loads(schedule, list(SECONDS)) == [1, 2, 3, 4, 11, 12, 32]
    assert best_fixed(summaries) == Variant(method="dflash", drafts=3)


@pytest.mark.parametrize(("seconds", "jitter", "holds"), [(1.7, 0.001, True), (1.75, 0.001, False), (1.9, 0.6, False)])
def test_a_schedule_must_be_no_worse_than_the_best_fixed_length(seconds, jitter, holds):
    trial = Trial(longest=Variant(), schedule=[(1, 2, 7), (3, 9, 3)], fixed=Variant(method="dflash", drafts=3))
    (found,) = trial_figures(trial, named(SCHEDULED, passes("dflash", 7, 2, seconds, 4, jitter)), RECORDS, {})
    assert (found.is_no_worse, found.scheduled_drafts) == (holds, 3)


def test_a_setting_is_left_out_only_if_it_could_win_at_no_load():
    def is_measured(*more):
        measured = summarise([*plain(), *passes("dflash", 4, 3, 1.0), *passes("mtp", 4, 1, 2.0), *more])
        return [could_win(Variant(method=method, drafts=2), measured) for method in ("dflash", "mtp", "ngram")]

    assert is_measured() == [True, False, True]
    assert is_measured(*plain(load=4), *passes("dflash", 4, 3, 2.0, 4)) == [True, True, True]


@pytest.fixture
def choose(lens, tiny_ggufs, tmp_path):
    work = [
        "--prompts",
        prompts_file(tmp_path / "prompts.txt", 20),
        "--drafts",
        "1,3",
        "--concurrency",
        "1,4",
        "--no-ngram",
    ]
    return lambda *more: lens("choose", tiny_ggufs.drafter_folder, "--target", tiny_ggufs.target_folder, *work, *more)


@pytest.mark.slow
def test_a_schedule_is_served_as_it_is_printed_and_a_stopped_choice_goes_on(choose, starts, monkeypatch, tiny_ggufs):
    monkeypatch.setenv("STUB_DELAY_BY_LOAD", "1")
    monkeypatch.setenv("STUB_FAILS_WITH", '"num_speculative_tokens": 1')
    failed = choose("--engine", "vllm", "--json")
    assert (failed.status, failed.json["command"]) == (1, None) and "at most 5 times" in failed.err
    monkeypatch.delenv("STUB_FAILS_WITH")
    found = choose("--engine", "vllm", "--price-per-hour", 3.6, "--json").json
    assert "takes 4 of its passes" in " ".join(found["remarks"]) and len(starts()) == 3 + 3
    assert len(load_results(2).records) == 20 * 2 * 3 and runs.load_run(2).status == "finished"

    alone, loaded = found["schedule"]
    assert [alone["drafts"], loaded["method"]] == [3, "none"] and loaded["saving"] == 0
    assert alone["cost_per_million_tokens"] == pytest.approx(1000 / alone["tokens_per_s"])
    assert alone["saving"] == pytest.approx(1 - 1 / alone["speedup"]["value"])
    trial = found["schedule_trial"]
    printed, served = (
        json.loads(after("--speculative-config", each)) for each in (trial["command"], starts()[4]["arguments"])
    )
    assert printed == served | {"model": str(tiny_ggufs.drafter_folder)}
    assert served["num_speculative_tokens_per_batch_size"] == [[1, 2, 3], [3, 4, 0]]
    assert [each["concurrency"] for each in trial["loads"]] == [1, 2, 3, 4]
    assert not trial["is_recommended"] and "batch_size" not in " ".join(found["command"])
    assert "not shown to be as fast" in found["recommendation"]


@pytest.mark.slow
def test_another_engine_gets_the_fixed_length_for_the_named_load(choose, starts, monkeypatch):
    monkeypatch.setenv("STUB_DELAY_BY_LOAD", "1")
    shown = choose("--engine", "sglang", "--usual-load", 1).out
    assert "Serve DFlash at 3 drafts, the fastest fixed setting at 1 request" in shown and "draft-tokens 4" in shown
    assert len(starts()) == 3
