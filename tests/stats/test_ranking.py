import pytest

from dflash_core.stats.intervals import Estimate
from dflash_core.stats.ranking import BY_DIFFERENCE, BY_RATIO, Judge


@pytest.mark.parametrize(
    ("judge", "lead", "side"),
    [
        (BY_DIFFERENCE, Estimate(0.5, 0.49), "ahead"),
        (BY_DIFFERENCE, Estimate(0.5, 0.5), None),
        (BY_DIFFERENCE, Estimate(-0.5, 0.5), None),
        (BY_DIFFERENCE, Estimate(-0.5, 0.49), "behind"),
        (BY_DIFFERENCE, Estimate(0, 0), None),
        (BY_DIFFERENCE, Estimate(99, None), None),
        (BY_DIFFERENCE, None, None),
        (BY_RATIO, Estimate(1.5, 0.49), "ahead"),
        (BY_RATIO, Estimate(1.5, 0.5), None),
        (BY_RATIO, Estimate(0.5, 0.49), "behind"),
        (BY_RATIO, Estimate(0.5, 0.5), None),
        (Judge(min_lead=0.5), Estimate(0.5, 0), None),
        (Judge(min_lead=0.5), Estimate(0.51, 0), "ahead"),
        (Judge(caution=3), Estimate(1.5, 0.5), None),
        (Judge(caution=3), Estimate(1.51, 0.5), "ahead"),
    ],
)
def test_a_lead_counts_only_beyond_its_interval(judge, lead, side):
    assert (judge.is_ahead(lead), judge.is_behind(lead)) == (side == "ahead", side == "behind")


def standings(entries, best=None):
    """Each entry is its figure, and the margin of any lead over it."""
    places = BY_DIFFERENCE.rank(entries, lambda each: each[0], lambda a, b: Estimate(a[0] - b[0], b[1]), best)
    return [(place.entry[0], place.standing, place.lead.value) for place in places]


def test_each_is_held_against_the_best_so_the_last_can_be_tied():
    assert standings([(1, 5), (4, 0), (3, 0.5)]) == [(4, "best", 0), (3, "beaten", 1), (1, "tied", 3)]


def test_of_equals_the_first_is_the_best():
    assert BY_RATIO.rank("ab", len, lambda *_: None)[0].entry == "a"


def test_one_that_may_not_be_the_best_can_be_ahead_of_it():
    entries = [(5, 1), (3, 0), (3.5, 1), (1, 1)]
    assert standings(entries, entries[1]) == [(3, "best", 0), (5, "ahead", -2), (3.5, "tied", -0.5), (1, "beaten", 2)]
