"""Which to ship, on records whose figures can be worked by hand."""

import pytest

from dflash_core.measure.choice import NO_SPEED, choices
from dflash_core.measure.summary import summarise
from dflash_core.workload.records import Variant
from tests.support.jobs import record

PROMPTS = range(8)


def passes(method, drafts, accepted, seconds, load=1, jitter=0.001):
    """Each request yields 25 tokens: one from the prefill, which takes 0.1 s, and the rest in equal steps."""
    variant = Variant(method=method, drafts=drafts, concurrency=load)
    steps = None if variant.is_baseline else [accepted] * (24 // (accepted + 1))
    times = [seconds and seconds * (1 + jitter * (-1) ** prompt) for prompt in range(8 * load)]
    return [record(prompt, steps, each, variant, new_tokens=25) for prompt, each in enumerate(times)]


def plain(seconds=2.5, load=1):
    return passes("plain", 0, 0, seconds, load)


def chosen(*groups):
    records = [each for group in groups for each in group]
    return choices(summarise(records, compare_outputs=False), records)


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
    assert choice.ship == "MTP" and choice.standings[1].needed_length == pytest.approx(3)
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
    assert [choice.verdict.split(":")[0] for choice in chosen(*alone, *loaded)] == [
        "1 request at once. Ship DFlash at 4 drafts",
        "4 requests at once. Ship DFlash at 1 draft",
    ]
