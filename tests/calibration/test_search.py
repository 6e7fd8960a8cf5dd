"""The search and its verdicts, on made-up scores."""

import random
from dataclasses import replace

import pytest

from dflash_core.calibration.dimensions import listed_values
from dflash_core.calibration.search import Search
from dflash_core.calibration.settings_found import Certainty
from dflash_core.calibration.verdict import Calibration, Outcome, surplus_over_useful
from dflash_core.stats.intervals import Estimate
from scripts.reporter import MemoryReporter
from tests.support.tiny import tiny_spec

PROMPTS = list(range(30))


class Scores:
    """Each mask token has a true score, seen through noise."""

    def __init__(self, truth, noise, seed, held_out):
        self.truth, self.noise, self.seed, self.prompts = truth, noise, seed, dict.fromkeys(truth, 0)
        self.held_out = truth | held_out

    def score(self, token, prompt):
        truth = self.truth if prompt in PROMPTS else self.held_out
        return truth[token] + random.Random(self.seed * 99_999 + token * 999 + prompt).gauss(0, self.noise)

    def scores(self, specs, sequences, phases=1):
        tokens = [spec.mask_token_id for spec in specs]
        self.prompts |= {token: max(self.prompts[token], len(sequences)) for token in tokens}
        return [[self.score(token, prompt) for prompt in sequences] for token in tokens]


def searched(truth, noise=0.02, stated=(), seed=0, held_out=None):
    scores = Scores(truth, noise, seed, held_out or {})
    search = Search(scores, replace(tiny_spec(), mask_token_id=2), stated, MemoryReporter())
    search.optimise([listed_values("mask_token_id", list(truth))], PROMPTS, thorough=True)
    prompts = dict(scores.prompts)
    return search.results(range(100, 110))[0], prompts


def test_only_close_calls_cost_many_prompts():
    result, prompts = searched({1: -1.0, 2: -3.0, 3: -1.04})
    assert (result.value, result.certainty, result.runner_up) == (1, Certainty.MEASURED, 3)
    assert abs(result.margin.value - 0.04) < result.margin.margin
    assert prompts[2] == 3 < prompts[3]


@pytest.mark.parametrize(("stated", "value", "equal"), [((), 1, 2), (["mask_token_id"], 2, 1)])
def test_a_tie_lists_its_equals_and_keeps_what_is_stated(stated, value, equal):
    result, _ = searched({1: -1.0, 2: -1.0002, 3: -2.0}, noise=0.0001, stated=stated)
    assert (result.value, result.certainty, result.equals) == (value, Certainty.TIED, [equal])


def test_a_quick_search_never_leaves_the_best_value_because_of_its_first_prompts():
    truth = dict.fromkeys(range(1, 30), -1.02) | {2: -1.0}
    kept = 0
    for seed in range(200):
        search = Search(Scores(truth, 0.02, seed, {}), replace(tiny_spec(), mask_token_id=2), (), MemoryReporter())
        search.optimise([listed_values("mask_token_id", list(truth))], PROMPTS, thorough=False)
        kept += search.best.mask_token_id == 2
    assert kept / 200 >= 0.8, kept


def test_a_clear_win_replaces_what_is_stated():
    assert searched({1: -1.0, 2: -1.5}, stated=["mask_token_id"])[0].value == 1


def test_when_all_tie_nothing_is_determined():
    assert searched({1: -1.0, 2: -1.0}, noise=0.0001)[0].certainty is Certainty.UNDETERMINED


def test_of_two_equal_candidates_one_is_called_measured_at_most_one_time_in_twenty():
    found = [searched({1: -1.0, 2: -1.0, 3: -2.0}, seed=seed)[0] for seed in range(600)]
    assert sum(result.certainty is Certainty.MEASURED for result in found) / len(found) <= 0.05
    assert sum({1, 2} == {result.value, *result.equals} for result in found) / len(found) >= 0.95


def test_the_margin_is_from_prompts_that_did_not_choose_the_winner_and_covers_the_truth():
    found = [searched({1: -1.0, 2: -1.1}, seed=seed, held_out={2: -1.3})[0].margin for seed in range(600)]
    assert 0.92 <= sum(margin.low <= 0.3 <= margin.high for margin in found) / len(found) <= 0.98


def test_a_winner_that_the_held_out_prompts_do_not_confirm_only_ties():
    result, _ = searched({1: -1.0, 2: -1.5, 3: -3.0}, held_out={2: -1.0})
    assert (result.certainty, result.equals, result.beaten) == (Certainty.TIED, [2], [3])


def test_a_stated_value_far_down_the_field_must_lose_on_the_held_out_prompts_too():
    result, _ = searched({1: -1.0, 3: -1.5, 4: -1.6, 2: -3.0}, stated=["mask_token_id"], held_out={2: -1.0})
    assert (result.equals, result.beaten) == ([2], [3, 4])


@pytest.mark.parametrize(
    ("before", "after", "change", "outcome", "words"),
    [
        ((1.39, 1.94), (1.54, 3.18), None, Outcome.INCONCLUSIVE, "64 prompts with longer answers may settle that"),
        ((1.1, 0.1), (1.7, 0.4), (0.6, 0.3), Outcome.INCONCLUSIVE, "shown to reach 1.5"),
        ((3.0, 0.1), (1.6, 0.05), (-1.4, 0.1), Outcome.WORSE, "keep that one"),
        ((3.0, 0.5), (2.9, 0.5), (-0.1, 0.25), Outcome.INCONCLUSIVE, "About 29 such prompts"),
        ((1.1, None), (3.0, None), (1.9, None), Outcome.INCONCLUSIVE, "An interval needs 10 prompts"),
        ((1.0, 0.1), (1.03, 0.2), (0.03, 0.1), Outcome.USELESS, "from 1.00 to 1.03, a change of +0.03 ± 0.10"),
        ((2.8, 1.0), (3.1, 1.0), (0.3, 0.2), Outcome.TRUSTED, "from 2.80 ± 1.00 to 3.10 ± 1.00"),
    ],
)
def test_a_winner_is_believed_only_if_it_is_shown_to_be_useful_and_no_loss(before, after, change, outcome, words):
    lengths = {"before": Estimate(*before), "after": Estimate(*after), "change": change and Estimate(*change)}
    found = Calibration(
        held_out_prompts=list(range(6)), answers_from_file=False, values={}, results=[], by_block_size={}, **lengths
    )
    assert (found.outcome, found.is_trusted, words in found.verdict) == (outcome, outcome is Outcome.TRUSTED, True)


@pytest.mark.parametrize(("change", "score", "is_trusted"), [(0.3, 0.2, True), (0.3, 0.05, False), (-0.1, 0.2, False)])
def test_a_noisy_change_needs_a_clearly_better_likelihood(change, score, is_trusted):
    lengths = {"before": Estimate(3, 1), "after": Estimate(3 + change, 1), "change": Estimate(change, 0.8)}
    rest = {"held_out_prompts": [], "answers_from_file": False, "values": {}, "results": [], "by_block_size": {}}
    assert Calibration(score_gain=Estimate(score, 0.1), **lengths, **rest).is_trusted == is_trusted


def test_a_setting_with_one_candidate_is_not_determined():
    assert searched({2: -1.0})[0].certainty is Certainty.UNDETERMINED


@pytest.mark.parametrize(("length", "least_share", "most_share"), [(1.5, 0, 0.05), (3.0, 0.95, 1)])
def test_a_drafter_at_the_useful_length_is_seldom_shown_to_be_above_it(length, least_share, most_share):
    chance, above = random.Random(0), 0
    for _ in range(1000):
        steps = [chance.randint(4, 40) for _ in range(8)]
        above += surplus_over_useful([n * length * chance.uniform(0.7, 1.3) for n in steps], steps).low > 0
    assert least_share <= above / 1000 <= most_share
