"""A sweep's best setting."""

import pytest

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.verdict import lead_text
from dflash_core.stats.intervals import Estimate
from tests.support.made_runs import passes, plain, results_of


def test_settings_are_judged_by_speed_where_that_was_measured():
    for seconds, baseline, by, drafts in (
        ((1.0, 2.0), plain(), "speedup", 1),
        ((1.0, 2.0), [], "tokens_per_s", 1),
        ((None, None), [], "acceptance_length", 4),
    ):
        results = results_of(Results, passes("dflash", 1, 1, seconds[0]), passes("dflash", 4, 3, seconds[1]), baseline)
        assert (results.best_ranking.by, results.best.variant.drafts) == (by, drafts)
        assert results.best_ranking.runner_up.lead.value == pytest.approx(2)


def test_the_sentence_has_the_figure_and_the_lead():
    sweep = [passes("dflash", 1, 1, 1.5), passes("dflash", 4, 3, 1.0), passes("dflash", 7, 3, 3.0)]
    lead = "On the same prompts it leads DFlash, 1 draft by 50.0% ± 0.0%, which is clear."
    assert results_of(Results, *sweep).verdicts == [f"Fastest: DFlash, 4 drafts, at 25.0 tokens/s. {lead}"]
    assert results_of(Results, *sweep, plain()).verdicts == [
        f"Fastest: DFlash, 4 drafts, at 2.50× plain decoding. It breaks even at an acceptance length of 1.60. {lead}"
    ]
    (replayed,) = results_of(Results, passes("dflash", 1, 1, None), passes("dflash", 4, 2, None)).verdicts
    assert replayed.startswith("Best: DFlash, 4 drafts, at an acceptance length of 3.00.") and replayed.endswith(lead)
    assert lead_text(Estimate(3.25, None)) == "225.0%"


def test_a_third_that_is_tied_leaves_it_inconclusive():
    noisy = passes("dflash", 7, 3, 1.2, jitter=0.5)
    results = results_of(Results, passes("dflash", 1, 1, 1.1), passes("dflash", 4, 3, 1.0), noisy, plain())
    assert "leads DFlash, 7 drafts by 20.0%" in results.verdicts[0] and "inconclusive" in results.verdicts[0]
    assert results.best_contender is None


def test_a_single_setting_needs_no_verdict():
    results = results_of(Results, passes("dflash", 4, 3, 1.0), plain())
    assert (results.verdicts, results.best_ranking.runner_up, results.best_ranking.is_clear) == ([], None, True)


def test_each_load_is_ranked_apart():
    results = results_of(Results, passes("dflash", 4, 3, 1.0), passes("dflash", 4, 3, 2.0, load=4))
    assert results.verdicts == ["Best by tokens/s: DFlash, 4 drafts, 4 at once."]
    assert list(results.standings.values()) == ["best", "best"]


def test_a_setting_without_the_figure_comes_last():
    results = results_of(Results, passes("dflash", 1, 1, None), passes("dflash", 4, 3, 1.0))
    assert results.best.variant.drafts == 4 and "leads DFlash, 1 draft by an unknown share" in results.verdicts[0]


def test_a_tie_of_two_is_inconclusive():
    results = results_of(Results, passes("dflash", 4, 3, 1.0), passes("dflash", 7, 3, 1.02, jitter=0.2))
    assert not results.best_ranking.is_clear and list(results.standings.values()) == ["best", "tied"]
