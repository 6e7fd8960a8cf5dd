import pytest

from dflash_core.benchmark.advice import config_or_engine, explain
from dflash_core.benchmark.summary import summarise
from dflash_core.benchmark.verdict import best_of, by_concurrency, rank_settings, sweep_verdicts
from dflash_core.runs.records import Variant
from dflash_core.stats.intervals import Estimate
from tests.support.jobs import record

HEALTHY = [4, 4, 3, 2, 1, 0] * 10


def advice(records, window=None, dtype="float32", compare=False):
    summaries = summarise(records, compare)
    rankings = [rank_settings(each, records) for each in by_concurrency(summaries)]
    best = best_of([each.best for each in rankings])
    return " ".join([*sweep_verdicts(rankings), *explain(best, summaries, records, window, dtype)])


def test_a_good_run_needs_no_words():
    assert advice([record(0, HEALTHY), record(0)]) == ""


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([record(0, [0] * 20)], "almost no draft is accepted"),
        ([record(0, [2, 2, 1, 0] * 20)], "after draft position 2"),
        ([record(0, HEALTHY), record(1, [0] * 9, prompt_tokens=3000)], "may be ignoring the window"),
        ([record(0, [3, 1, 2], 2.0), record(0)], "(0.50×): each step costs more"),
    ],
)
def test_a_poor_one_is_explained(records, words):
    assert words in advice(records, window=2048)


def test_a_sweep_names_its_best_draft_length_and_its_break_even():
    times = {3: 0.5, 7: 0.25, 15: 0.4}
    records = [record(p, [3, 1, 2], s, Variant(method="dflash", drafts=n)) for n, s in times.items() for p in (0, 1)]
    expected = "Fastest: DFlash, 7 drafts, at 4.00× plain decoding. It breaks even at an acceptance length of 0.75."
    said = advice([*records, record(0), record(1)])
    assert said.startswith(expected) and "leads DFlash, 15 drafts by 60.0%, which is inconclusive" in said


def test_a_replayed_sweep_names_its_best_and_says_what_it_ignores():
    records = [record(p, [n, n - p % 2], None, Variant(method="dflash", drafts=n)) for n in (1, 4) for p in range(6)]
    said = advice(records)
    assert said.startswith(
        "Best: DFlash, 4 drafts, at an acceptance length of 4.75. Replay ignores the cost of verifying"
    )


def test_a_sweep_of_the_load_alone_names_its_best():
    records = [record(p, HEALTHY, 1.0, Variant(method="dflash", concurrency=n)) for n in (1, 4) for p in range(4)]
    assert advice(records) == (
        "Best by tokens/s: DFlash, 4 at once. At 4 requests at once, the timings get an interval from 20 prompts on."
    )


def test_a_difference_in_bfloat16_is_a_note():
    said = advice([record(0, [3, 1, 2], token_ids=[0, 9]), record(0)], dtype="bfloat16", compare=True)
    assert "first at token 2 of prompt 1" in said
    assert "a note, not a failure" in said


@pytest.mark.parametrize(
    ("served", "steps", "words"),
    [
        (1.1, [7] * 20 + [0] * 60, "a gap of 1.65 ± 0.96. That is beyond the interval, so it is the engine"),
        (3.1, HEALTHY, "inconclusive"),
        (2.2, [7] * 15 + [0] * 37, "inconclusive"),
        (3.3, HEALTHY, "gets what this config can give"),
        (3.26, HEALTHY * 1000, "gets what this config can give"),
        (3.1, HEALTHY * 1000, "so it is the engine"),
        (3.0, [0, 0, 1] * 30, "another config or drafter"),
        (1.3, [0, 0, 1] * 30, "it is the config or the drafter"),
        (1.1, [4, 3], "too few steps"),
    ],
)
def test_the_engine_is_blamed_only_beyond_the_interval(served, steps, words):
    assert words in config_or_engine("vLLM", served, steps)


@pytest.mark.parametrize(
    ("gap", "words"),
    [(Estimate(0.2, 0.1), "it is the engine"), (Estimate(0.12, 0.15), "agree"), (Estimate(0.2, 0.3), "inconclusive")],
)
def test_a_paired_gap_is_judged_by_its_own_interval(gap, words):
    assert words in config_or_engine("vLLM", 10 / 3 - gap.value, HEALTHY, gap)
