import random

import pytest

from dflash_core.benchmark.series import MAX_POINTS, by_context_length, running_figures
from dflash_core.benchmark.summary import Difference, by_category, key_figures, summarise
from dflash_core.runs.records import Variant
from dflash_core.stats.intervals import percentile, ratio, student_t
from tests.support.jobs import DFLASH, record

RECORDS = [record(0, [3, 1, 2], 0.5), record(1, [0], 1.5, category="code"), record(0, seconds=2.0)]


def test_figures_by_hand():
    fast, plain = summarise(RECORDS)
    assert key_figures(fast).model_dump() == {
        "acceptance_length": 1 + 6 / 4,
        "acceptance_rate": 6 / 16,
        "tokens_per_s": 12 / 2,
        "baseline_tokens_per_s": 5,
        "speedup": 4,  # Only on the prompt that both have finished.
        "identical_outputs": True,
    }
    assert fast.by_position == [3 / 4, 2 / 4, 1 / 4, 0]
    assert fast.break_even == 2.5 / 4
    assert fast.per_token.p50_s == pytest.approx((0.4 / 9 + 1.4) / 2)
    assert (plain.speedup, plain.acceptance_length, plain.identical_outputs) == (None, None, None)
    assert by_category(RECORDS)["code"][0].acceptance_length.value == 1


def test_requests_that_are_open_together_share_their_time():
    records = [record(prompt, seconds=2.0, variant=Variant(concurrency=2)) for prompt in range(3)]
    assert summarise(records)[0].tokens_per_s.value == 2 * 30 / 6
    assert running_figures(records)[Variant(concurrency=2)][-1].tokens_per_s == 10


def test_an_interval_by_hand():
    """With equal steps, a ratio's error is the mean's: t(3) × the deviation of 2, 3, 4, 3, 3 over √5."""
    (summary,) = summarise([record(prompt, [accepted] * 2) for prompt, accepted in enumerate([1, 2, 3, 2, 2])])
    assert summary.acceptance_length.margin == pytest.approx(3.1824463 * 0.5**0.5 / 5**0.5)
    assert summarise([record(prompt, [prompt]) for prompt in range(4)])[0].acceptance_length.margin is None


def test_the_first_difference_is_located():
    records = [record(0, [3, 1, 2], token_ids=[0, 1, 7]), record(0)]
    assert summarise(records)[0].differences == [Difference(0, 2, "token")]
    assert summarise(records, compare_outputs=False)[0].identical_outputs is None


def test_quantiles_equal_the_tables():
    assert [round(student_t(n), 4) for n in (1, 2, 5, 10, 30)] == [12.7062, 4.3027, 2.5706, 2.2281, 2.0423]
    assert (percentile([4, 1, 3, 2, 5], 0.5), percentile([0, 10], 0.95)) == (3, 9.5)


def test_the_interval_covers_the_truth_95_times_in_100():
    chance, covered = random.Random(0), 0
    for _ in range(2000):
        steps = [chance.randint(5, 40) for _ in range(24)]
        estimate = ratio([count * chance.uniform(1, 5) for count in steps], steps)
        covered += abs(estimate.value - 3) <= estimate.margin
    assert 0.93 < covered / 2000 < 0.97


def test_a_long_series_is_thinned_and_ends_at_the_summary():
    records = [record(prompt, [prompt % 4, 1]) for prompt in range(10_000)]
    points = running_figures(records)[DFLASH]
    assert len(points) <= MAX_POINTS
    assert (points[-1].requests, points[-1].acceptance_length) == (10_000, 2.25)


def test_acceptance_by_context():
    assert by_context_length([record(0, [3, 1, 1], prompt_tokens=62)]) == {64: 4, 128: 2}
