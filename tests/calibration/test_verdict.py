"""When a calibration is trusted, on figures made by hand."""

import pytest

from dflash_core.calibration.settings_found import SettingResult
from dflash_core.calibration.verdict import Calibration, surplus_over_useful
from dflash_core.runs.request import ANSWERS_FROM_FILE_NOTE
from dflash_core.stats.intervals import Estimate


def found(before=(2.5, 0.25), after=(3, 0.25), change=(0.5, 0.25), score_gain=None, surplus=(4, 1), **others):
    figures = {"before": before, "after": after, "change": change, "score_gain": score_gain, "useful_surplus": surplus}
    values = {
        "values": {},
        "results": [],
        "by_block_size": {},
        "held_out_prompts": range(8),
        "answers_from_file": False,
    }
    return Calibration(**values | others, **{name: each and Estimate(*each) for name, each in figures.items()})


@pytest.mark.parametrize(
    ("figures", "outcome"),
    [
        ({}, "trusted"),
        ({"after": (1.25, 0.24)}, "useless"),
        ({"after": (1.25, 0.25), "surplus": (-1, 1)}, "inconclusive"),
        ({"surplus": (1, 1)}, "inconclusive"),
        ({"surplus": (1, 0.99)}, "trusted"),
        ({"surplus": (9, None)}, "inconclusive"),
        ({"change": (-0.1, 0.09)}, "worse"),
        ({"change": (-0.1, 0.1)}, "trusted"),
        ({"change": (0, 0.25)}, "trusted"),
        ({"change": (0, 0.26)}, "inconclusive"),
        ({"change": (0, 0.5), "score_gain": (0.2, 0.1)}, "trusted"),
        ({"change": (0.1, 0.5), "score_gain": (0.2, 0.1)}, "trusted"),
        ({"change": (0, 0.5), "score_gain": (0.1, 0.1)}, "inconclusive"),
        ({"change": (-0.01, 0.5), "score_gain": (0.2, 0.1)}, "inconclusive"),
        # As the first release stored them.
        ({"surplus": None, "before": (1, 0), "after": (1.75, 0.25)}, "trusted"),
        ({"surplus": None, "before": (1, 0), "after": (1.75, 0.26)}, "inconclusive"),
        ({"surplus": None, "change": None}, "trusted"),
    ],
)
def test_the_outcome_at_each_edge(figures, outcome):
    assert (found(**figures).outcome, found(**figures).is_trusted) == (outcome, outcome == "trusted")


def test_without_a_paired_change_the_margins_add_up():
    assert found(before=(1.25, 0.5), change=None).gain == Estimate(1.75, 0.75)
    assert found(before=(1.25, None), change=None).gain == Estimate(1.75, None)


def test_the_surplus_is_in_tokens_beyond_one_and_a_half_a_step():
    assert surplus_over_useful([10] * 4, [4] * 4) == Estimate(4, None)
    assert [surplus_over_useful([13] * count, [4] * count) for count in (5, 6)] == [Estimate(7, 0)] * 2


def test_each_outcome_has_its_words():
    figures = "On 8 held-out prompts, acceptance length goes from 2.50 ± 0.25 to 3.00 ± 0.25, a change of +0.50 ± 0.25."
    assert found().verdict == figures
    assert found(answers_from_file=True).verdict == f"{figures} {ANSWERS_FROM_FILE_NOTE}"
    assert (
        found(change=(0.25, 0.25)).verdict.endswith("could be chance.") and "chance" not in found(change=(0, 0)).verdict
    )
    assert "so keep that one" in found(change=(-1, 0.5)).verdict
    assert (
        "means nothing" in (useless := found(before=(1.1, 0.2), after=(1.1, 0.2)).verdict)
        and "1.10 to 1.10," in useless
    )
    assert "from 1.25 ± 0.25 to 1.25 ± 0.25" in found(before=(1.25, 0.25), after=(1.25, 0.25)).verdict
    for length, seems_untrained in ((1.49, True), (1.5, False), (1.6, False)):
        assert ("So far the drafter" in found(after=(length, 0.25), surplus=(0, 1)).verdict) == seems_untrained


@pytest.mark.parametrize(
    ("figures", "advice"),
    [
        ({"surplus": (2, 3)}, "About 54 such prompts may"),
        ({"surplus": (-2, 3)}, "About 54 such prompts may"),
        ({"surplus": (2, 2)}, "About 27 such prompts may"),
        ({"surplus": (2, 3.26)}, "About 64 such prompts may"),
        ({"surplus": (2, 3.27)}, "64 prompts with longer answers may"),
        ({"surplus": (0, 0)}, "About 27 such prompts may"),
        ({"change": (0.25, 0.75)}, "About 54 such prompts may"),
        ({"surplus": None, "after": (3.5, 3)}, "About 54 such prompts may"),
        ({"change": (1, None)}, "An interval needs 10 prompts, of which 5 are held out."),
        ({"after": (3, None), "surplus": (1, None)}, "An interval needs 10 prompts"),
    ],
)
def test_an_inconclusive_one_says_how_many_prompts_would_settle_it(figures, advice):
    """Eight are held out of 24, and a margin shrinks with the square root of their number."""
    assert advice in found(**figures).verdict


def test_a_row_has_the_setting_and_its_evidence():
    result = SettingResult(field="rope_theta", value=10, certainty="measured", remark="why")
    assert found(results=[result]).rows == [["rope_theta", "10", "measured", "why"]]
