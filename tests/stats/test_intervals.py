"""Intervals that can be worked by hand. test_coverage.py holds them against a known truth."""

import math

import pytest

from dflash_core.stats.intervals import Estimate, difference_of_ratios, mean, percentile, ratio, ratio_of_ratios


def test_an_estimates_ends_and_text():
    assert (Estimate(7, 2).low, Estimate(7, 2).high) == (5, 9)
    assert (Estimate(7, None).low, Estimate(7, None).high) == (-math.inf, math.inf)
    assert [Estimate(7, 2).text("+.1f", "×"), Estimate(7, None).text()] == ["+7.0× ± 2.0", "7.00"]


@pytest.mark.parametrize(("least", "most", "margin"), [(5, 9, 2), (4, 10, 2), (5.1, 9, None), (5, 8.9, None)])
def test_an_interval_may_touch_its_range_but_not_leave_it(least, most, margin):
    assert Estimate(7.0, 2).within(least, most) == Estimate(7, margin)


def test_a_mean_has_students_interval_from_two_values_on():
    assert mean([3]) == Estimate(3, None)
    assert mean([1, 3]) == Estimate(2, pytest.approx(12.706, abs=0.001))
    assert mean([1, 2, 3, 4, 5]) == Estimate(3, pytest.approx(2.776 * 0.5**0.5, abs=0.001))


def test_a_ratio_has_an_interval_from_five_terms_on():
    """With equal denominators the jackknife's error is the mean's, and 3.182 is t at three degrees of freedom."""
    assert ratio([2, 4, 6, 8], [2] * 4) == Estimate(2.5, None)
    assert ratio([2, 4, 6, 8, 10], [2] * 5) == Estimate(3, pytest.approx(3.182 * 0.5**0.5, abs=0.001))
    assert ratio([2, 4, 6, 8, 10, 12], [2] * 6).margin == pytest.approx(2.776 * (3.5 / 6) ** 0.5, abs=0.001)


def test_nothing_is_divided_by_zero():
    assert ratio([1] * 5, [0] * 5) is None
    assert ratio([1] * 5, [2, 0, 0, 0, 0]) == Estimate(2.5, None)


def test_what_the_prompts_share_cancels():
    tokens, steps = [7, 20, 31, 44, 53], [3, 4, 5, 6, 9]
    tripled, one_more = [3 * each for each in tokens], [a + b for a, b in zip(tokens, steps, strict=True)]
    assert ratio_of_ratios((tripled, steps), (tokens, steps)) == Estimate(pytest.approx(3), pytest.approx(0))
    assert difference_of_ratios((one_more, steps), (tokens, steps)) == Estimate(pytest.approx(1), pytest.approx(0))


def test_columns_must_be_of_the_same_prompts():
    with pytest.raises(ValueError, match="shorter"):
        ratio([1] * 6, [1] * 5)


def test_a_percentile_lies_between_its_neighbours():
    assert percentile([1, 2, 4], 0.75) == 3
