"""The verdict on a training run, from scores that can be checked by hand."""

from dataclasses import replace

import pytest

from dflash_core.stats.intervals import Estimate
from dflash_core.training.curve import (
    TrainingCurve,
    best_row,
    category_lengths_of,
    length_of,
    likelihood_gap,
    likelihood_of,
)
from dflash_core.training.records import Score, StepRow, StepStatus

WOBBLE = [3, -2, 1, -3, 2, -1, 0, 0]


def score(length, shift=0, prompts=8):
    tokens = [round(100 * length) + 10 * (place % 2) + WOBBLE[(place + shift) % 8] for place in range(prompts)]
    return Score(
        tokens=tokens, steps=[100] * prompts, by_position=[0.5], likelihoods=[each / 100 - 5 for each in tokens]
    )


def curve(*lengths, prompts=8, **options):
    rows = [
        StepRow(location=str(i), name=str(i), step=100 * i, status="scored", score=score(length, i, prompts))
        for i, length in enumerate(lengths, start=1)
    ]
    return TrainingCurve(rows, ["hard", "easy"] * (prompts // 2), **options)


@pytest.mark.parametrize(
    ("lengths", "trend", "best", "tied"),
    [
        ((1.5, 2, 2.5), "rising", 300, []),
        ((1.5, 2.5, 2.51, 2.5), "plateau", 300, [200, 400]),
        ((1.5, 2.5, 2.2), "falling", 200, []),
        ((2.5,), "inconclusive", 100, []),
    ],
)
def test_the_trend_the_best_and_its_ties(lengths, trend, best, tied):
    found = curve(*lengths)
    assert (found.trend[0], found.best.row.step, [each.row.step for each in found.tied]) == (trend, best, tied)
    assert found.health[0] == (trend != "falling")


def test_too_few_prompts_settle_nothing():
    found = curve(1.5, 2.5, 2.2, prompts=4, reference_name="MTP", reference=score(1.1, prompts=4))
    assert found.trend[0] == "inconclusive" and len(found.tied) == 2
    assert "not shown to differ from MTP" in " ".join(found.verdict)


def test_the_distance_the_weakest_data_and_a_best_that_vanished():
    found = curve(2.5, 2, reference_name="MTP", reference=score(2.3))
    found.rows[0] = found.rows[0].model_copy(update={"status": StepStatus.VANISHED})
    verdict = " ".join(found.verdict)
    assert "The best is step 200" in verdict and "2.55, at step 100, which has vanished" in verdict
    assert (
        "behind MTP, which has 2.35 with as many drafts: -0.30 ±" in verdict and "weakest category is hard" in verdict
    )


def steady(*lengths, likelihoods=None, **options):
    """Every prompt has that very length, so each interval is of no width."""
    rows = [
        StepRow(
            location=str(step),
            name=str(step),
            step=step,
            status="scored",
            score=Score(
                tokens=[round(1000 * length)] * 5, steps=[1000] * 5, by_position=[], likelihoods=own and [own] * 5
            ),
        )
        for step, (length, own) in enumerate(zip(lengths, likelihoods or [None] * len(lengths), strict=True), start=1)
    ]
    return TrainingCurve(rows, ["all"] * 5, **options)


@pytest.mark.parametrize(
    ("latest", "likelihoods", "trend"),
    [
        (3.85, None, "falling"),
        (3.85, (-2, -2.5), "falling"),
        (3.85, (-2, -2), "falling"),
        (3.85, (-2, -1.9), "inconclusive"),
        (3.81, (-2, -1.9), "inconclusive"),
        (3.79, (-2, -1.9), "falling"),
        (4, (-2, -2.5), "inconclusive"),
    ],
)
def test_a_fall_of_under_5_percent_does_not_count_while_the_log_likelihood_rises(latest, likelihoods, trend):
    assert steady(4, latest, likelihoods=likelihoods).trend[0] == trend


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ((2,), "A trend needs two scored checkpoints."),
        ((1, 3, 2.5, 2), "It is falling: -1.00 ± 0.00 from step 2 to step 4."),
        ((2, 3), "It is still rising: +1.00 ± 0.00 from step 1 to step 2."),
        ((1, 2, 2.5, 3), "It is still rising: +1.00 ± 0.00 from step 2 to step 4."),
        ((1, 2, 2, 2), "It has reached a plateau: +0.00 ± 0.00 from step 2 to step 4."),
        ((2,) * 9, "It has reached a plateau: +0.00 ± 0.00 from step 7 to step 9."),
        ((2,) * 10, "It has reached a plateau: +0.00 ± 0.00 from step 7 to step 10."),
        ((2,) * 13, "It has reached a plateau: +0.00 ± 0.00 from step 9 to step 13."),
        ((2, 2), "These prompts do not settle the trend: +0.00 ± 0.00 from step 1 to step 2."),
    ],
)
def test_a_rise_is_over_the_last_third_and_a_fall_from_the_peak(lengths, words):
    assert steady(*lengths).trend[1] == words


def test_a_rising_log_likelihood_is_mentioned():
    assert steady(2, 2, 2, likelihoods=(-3, -1, -2)).trend[1].endswith("The log-likelihood still rises.")
    assert "still rises" not in steady(2, 2, 2, likelihoods=(-2, -3, -2)).trend[1]


@pytest.mark.parametrize(("spread", "trend"), [(195, "plateau"), (200, "inconclusive")])
def test_a_plateau_is_shown_to_gain_under_5_percent(spread, trend):
    """The margin of the gain is 1.006 times the spread, of a length of 4,000."""
    found = steady(4, 4, 4)
    tokens = [4000 - spread, 4000, 4000, 4000, 4000 + spread]
    found.rows[2] = found.rows[2].changed(score=Score(tokens=tokens, steps=[1000] * 5, by_position=[]))
    assert found.trend[0] == trend


def test_the_log_likelihoods_gap_has_an_interval_from_five_prompts_on():
    def scored(likelihoods):
        return Score(tokens=[], steps=[], by_position=[], likelihoods=likelihoods)

    gaps = [likelihood_gap(scored([-1] * count), scored([-4] * count)) for count in (4, 5, 6)]
    assert gaps == [Estimate(3, None), Estimate(3, 0), Estimate(3, 0)]
    assert likelihood_gap(scored([1]), scored(None)) is likelihood_gap(scored(None), scored([1])) is None
    assert (likelihood_of(scored([-1, -3])).value, likelihood_of(scored(None))) == (-2, None)


def test_lengths_by_category_come_worst_first_and_never_reach_under_one():
    own = Score(tokens=[30, 10, 10, 10, 10, 40, 11], steps=[10] * 7, by_position=[])
    assert list(category_lengths_of(own, "abbbbbc").items()) == [
        ("c", Estimate(1.1, None)),
        ("b", Estimate(1.6, None)),
        ("a", Estimate(3, None)),
    ]
    assert length_of(own).margin is None and steady(1.5).best.length == Estimate(1.5, 0)


def test_health_rests_on_the_latest_checkpoint_and_on_any_broken_one():
    assert steady().verdict == ["No checkpoint has been scored yet."] and steady().health[0] is None
    found = steady(2, 3, 4)
    found.rows[0] = found.rows[0].changed(warnings=["Old."])
    assert found.health == (True, "Healthy: the weights of step 3 show no fault, and no checkpoint is broken.")
    warned = replace(found, rows=[*found.rows[:2], found.rows[2].changed(warnings=["Large."])])
    assert warned.health == (False, "Check step 3. Large.")
    broken = [row.changed(status=StepStatus.BROKEN, score=None, reason=row.name) for row in found.rows]
    assert replace(found, rows=broken).health == (
        False,
        "Not healthy: 3 broken checkpoints (step 1, step 2, step 3). 3",
    )
    emptied = replace(found, rows=[row.as_gone("") for row in found.rows])
    assert (emptied.health[0], emptied.trend, emptied.best, emptied.tied) == (None, ("inconclusive", ""), None, [])


def test_a_deleted_peak_is_the_best_only_if_a_copy_was_kept():
    first, peak, last = (row.changed(digest=row.name) for row in steady(2.2, 3, 2.5).rows)
    rows = [first.as_gone(""), peak.as_gone(""), last]
    for kept, best, lost in ((None, 3, 2), ("1", 3, 2), ("3", 3, 2), ("2", 2, None)):
        found = TrainingCurve(rows, ["all"] * 5, kept_digest=kept)
        assert (found.best.row.step, found.lost_peak and found.lost_peak.row.step, found.tied) == (best, lost, [])
    assert [found.gaps[row.identity].value for row in rows] == pytest.approx([-0.8, 0, -0.5])
    assert TrainingCurve(rows[:2], ["all"] * 5).lost_peak.row.step == 2


def test_a_checkpoint_without_a_step_is_no_part_of_the_trend():
    rows = steady(2, 3, 1).rows
    assert TrainingCurve([*rows[:2], rows[2].changed(step=None)], ["all"] * 5).trend[0] == "rising"
    assert TrainingCurve([row.changed(step=None) for row in rows], ["all"] * 5).trend[0] == "falling"


def test_the_whole_verdict():
    found = steady(3, 3, reference_name="MTP", reference=steady(2).best.score)
    assert found.verdict[1:] == [
        "The best is step 1, with an acceptance length of 3.00 ± 0.00. These prompts cannot tell it from step 2.",
        found.trend[1],
        "The best is ahead of MTP, which has 2.00 with as many drafts: +1.00 ± 0.00.",
    ]
    assert steady(2).verdict[1] == "The best is step 1, with an acceptance length of 2.00 ± 0.00."


def test_the_best_has_the_most_tokens_a_step_and_not_the_most_tokens():
    first, second, third = steady(2, 2, 2).rows
    short = second.changed(score=Score(tokens=[30] * 5, steps=[10] * 5, by_position=[]))
    assert best_row([first, short, third], None) is short
