"""Which to ship, on records whose figures can be worked by hand."""

import math

import pytest

from dflash_core.choosing.verdict import NO_SPEED, ChoiceResults
from dflash_core.store.run_record import Status
from tests.support.made_runs import named, passes, plain, results_of


def chosen(*groups):
    return results_of(ChoiceResults, *groups).choices


def test_each_is_judged_at_its_own_best_length():
    (choice,) = chosen(
        plain(),
        passes("dflash", 1, 1, 2.0),
        passes("dflash", 4, 3, 1.0),
        passes("mtp", 1, 1, 1.25),
        passes("mtp", 4, 2, 1.5),
    )
    assert choice.ship == "DFlash"
    assert choice.verdict == (
        "Ship DFlash at 4 drafts: it is 2.50× ± 0.00 the speed of plain decoding "
        "and 25.0% ± 0.0% faster than MTP at 1 draft."
    )


def test_a_drafter_that_loses_is_told_the_length_that_would_win():
    """Its steps take 1.8 s at length 2, and must fit in the 1.2 s that MTP's take."""
    (choice,) = chosen(plain(), passes("dflash", 4, 1, 1.9), passes("mtp", 3, 2, 1.3))
    assert choice.ship == "MTP" and list(choice.needed_lengths.values()) == [pytest.approx(3)]
    assert choice.verdict.endswith("DFlash at 4 drafts must reach an acceptance length of 3.00; it has 2.00.")


def test_a_length_beyond_its_drafts_is_out_of_reach():
    (choice,) = chosen(plain(), passes("dflash", 1, 1, 1.9), passes("mtp", 3, 2, 1.3))
    assert choice.verdict.endswith("would not win even if every draft were accepted.")


def test_a_lead_within_the_noise_ships_nothing():
    (choice,) = chosen(plain(), passes("dflash", 4, 3, 1.0, jitter=0.2), passes("mtp", 3, 2, 1.02))
    assert choice.ship is None and choice.verdict.startswith("Inconclusive")


def test_where_plain_decoding_wins_none_is_shipped():
    (choice,) = chosen(plain(1.0), passes("dflash", 4, 1, 1.9), passes("ngram", 3, 0, 2.0))
    assert choice.ship is None and choice.verdict.startswith("Ship none of these")


def test_a_replay_compares_at_one_length_and_knows_nothing_of_speed():
    (choice,) = chosen(passes("dflash", 3, 1, None), passes("dflash", 7, 3, None), passes("mtp", 3, 2, None))
    assert choice.ship is None
    assert choice.verdict.startswith("MTP at 3 drafts has an acceptance length of 3.00") and NO_SPEED in choice.verdict


def test_each_load_has_its_own_winner():
    alone = [plain(), passes("dflash", 1, 1, 2.0), passes("dflash", 4, 3, 1.0)]
    loaded = [plain(load=4), passes("dflash", 1, 1, 2.0, 4), passes("dflash", 4, 3, 3.0, 4)]
    assert [verdict.split(":")[0] for verdict in results_of(ChoiceResults, *alone, *loaded).verdicts] == [
        "1 request at once. Ship DFlash at 4 drafts",
        "4 requests at once. Ship DFlash at 1 draft",
    ]


def test_a_speed_up_that_may_be_none_ships_nothing():
    (choice,) = chosen(plain(1.02), passes("dflash", 4, 3, 1.0, jitter=0.2))
    assert choice.ranking.best.speedup.value > 1 and choice.ship is None
    assert choice.verdict == (
        "Inconclusive: DFlash at 4 drafts is 1.02× ± 0.19 the speed of plain decoding, which these prompts do not "
        "settle. Use more of them."
    )


def test_a_loss_that_may_be_none_is_inconclusive_too():
    (choice,) = chosen(plain(0.98), passes("dflash", 4, 3, 1.0, jitter=0.2))
    assert choice.verdict.startswith("Inconclusive") and not choice.needed_lengths


def test_without_plain_decoding_nothing_is_shipped():
    (choice,) = chosen(passes("dflash", 4, 3, 1.0), passes("mtp", 0, 2, 2.0))
    assert choice.verdict.startswith("Inconclusive: DFlash at 4 drafts is 100.0% ± 0.0% faster than MTP, which")


def test_the_best_must_beat_every_other_and_not_only_the_second():
    noisy = passes("ngram", 3, 1, 1.2, jitter=0.5)
    (choice,) = chosen(plain(), passes("dflash", 4, 3, 1.0), passes("mtp", 3, 2, 1.1), noisy)
    assert [place.standing for place in choice.ranking.places] == ["best", "beaten", "tied"]
    assert choice.ship is None and "faster than n-gram at 3 drafts, which these" in choice.verdict


def test_a_tied_drafter_is_not_told_that_it_cannot_win():
    (choice,) = chosen(plain(), passes("dflash", 1, 1, 1.05, jitter=0.2), passes("mtp", 3, 2, 1.0))
    assert choice.verdict.endswith("Use more of them.") and not choice.needed_lengths


def test_the_length_to_win_counts_the_requests_at_once():
    (choice,) = chosen(plain(load=4), passes("dflash", 4, 1, 1.9, 4), passes("mtp", 3, 2, 1.3, 4))
    assert list(choice.needed_lengths.values()) == [pytest.approx(3)]


@pytest.mark.parametrize(("seconds", "needed"), [(0.71, 3.6 / 0.61), (0.69, math.inf), (0.09, math.inf)])
def test_five_drafts_can_reach_a_length_of_six_and_no_prefill_shrinks(seconds, needed):
    (choice,) = chosen(plain(), passes("dflash", 5, 1, 1.9), passes("mtp", 3, 2, seconds))
    assert list(choice.needed_lengths.values()) == [pytest.approx(needed)]


@pytest.mark.parametrize(("plain_s", "needed"), [(0.9, [3 * 1.2 / 0.8, 2 * 1.8 / 0.8]), (1.4, [3])])
def test_where_plain_decoding_is_the_fastest_that_is_what_must_be_beaten(plain_s, needed):
    (choice,) = chosen(plain(plain_s), passes("dflash", 4, 1, 1.9), passes("mtp", 4, 2, 1.3))
    assert list(choice.needed_lengths.values()) == pytest.approx(needed)
    if choice.ship is None:
        assert choice.verdict == (
            "Ship none of these: the best, MTP at 4 drafts, is only 0.69× ± 0.00 the speed of plain decoding. To win, "
            "DFlash at 4 drafts must reach an acceptance length of 4.50; it has 2.00."
        )


def test_the_first_drafter_is_the_one_that_is_told_and_only_if_it_has_lost():
    fast, slow = named("b", passes("dflash", 4, 3, 1.3)), named("a", passes("dflash", 4, 1, 1.9))
    assert "To win, a at 4 drafts" in chosen(passes("ngram", 3, 1, 2.0), plain(), slow, fast)[0].verdict
    assert "win" not in chosen(plain(), fast, slow)[0].verdict
    assert "win" not in chosen(plain(), passes("mtp", 3, 2, 1.0), passes("ngram", 3, 1, 2.0))[0].verdict


def test_a_server_that_gives_no_counts_gets_no_length_to_win():
    uncounted = [each.model_copy(update={"acceptance": None}) for each in passes("dflash", 4, 1, 1.9)]
    (choice,) = chosen(plain(), uncounted, passes("mtp", 3, 2, 1.3))
    assert choice.ship == "MTP" and not choice.needed_lengths


def test_a_replay_takes_the_longest_length_that_all_share_or_else_each_ones_best():
    both = [passes(method, drafts, drafts, None) for method in ("dflash", "mtp") for drafts in (1, 3)]
    (choice,) = chosen(*both, passes("dflash", 7, 7, None))
    assert choice.verdict == (
        "DFlash at 3 drafts has an acceptance length of 4.00 ± 0.00, 0.0% ± 0.0% more than MTP at 3 drafts, which "
        f"these prompts do not settle. {NO_SPEED}"
    )
    (choice,) = chosen(passes("dflash", 1, 3, None), both[1], both[3])
    assert choice.ranking.best.variant.drafts == 3
    (choice,) = chosen(passes("dflash", 7, 3, None), passes("mtp", 3, 1, None))
    assert choice.verdict.endswith(f"100.0% ± 0.0% more than MTP at 3 drafts. {NO_SPEED}")
    assert chosen(both[0])[0].verdict == f"DFlash at 1 draft has an acceptance length of 2.00 ± 0.00. {NO_SPEED}"


def test_a_choice_that_ended_early_has_no_verdict():
    assert results_of(ChoiceResults, plain(), passes("dflash", 4, 3, 1.0), status=Status.STOPPED).verdicts == []
