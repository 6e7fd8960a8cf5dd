"""The verdict on a training run, from scores that can be checked by hand."""

import pytest

from dflash_core.measure.training import TrainingCurve
from dflash_core.workload.training import Score, StepRow, StepStatus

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
