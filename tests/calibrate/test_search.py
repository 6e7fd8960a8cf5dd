"""The race and the verdicts, on made-up scores."""

import random
from dataclasses import replace

import pytest

from dflash_core.calibrate.questions import simple
from dflash_core.calibrate.search import Search
from dflash_core.measure.calibration import Calibration, Certainty
from dflash_core.measure.intervals import Estimate
from scripts.reporter import MemoryReporter
from tests.support.tiny import tiny_spec

PROMPTS = list(range(30))


class Scores:
    """Each mask token has a true score, seen through noise."""

    def __init__(self, truth, noise):
        self.truth, self.noise, self.prompts = truth, noise, dict.fromkeys(truth, 0)

    def scores(self, specs, sequences, phases=1):
        tokens = [spec.mask_token_id for spec in specs]
        self.prompts |= {token: max(self.prompts[token], len(sequences)) for token in tokens}
        return [[self.truth[t] + random.Random(t * 999 + s).gauss(0, self.noise) for s in sequences] for t in tokens]


def searched(truth, noise=0.02, stated=()):
    scores = Scores(truth, noise)
    search = Search(scores, replace(tiny_spec(), mask_token_id=2), stated, MemoryReporter())
    search.settle([simple("mask_token_id", list(truth))], PROMPTS, thorough=True)
    return search.results([100, 101, 102])[0], scores.prompts


def test_only_close_calls_cost_many_prompts():
    result, prompts = searched({1: -1.0, 2: -3.0, 3: -1.02})
    assert (result.value, result.certainty, result.runner_up) == (1, Certainty.MEASURED, 3)
    assert abs(result.margin.value - 0.02) < result.margin.margin
    assert prompts[2] == 3 < prompts[3]


@pytest.mark.parametrize(("stated", "value", "equal"), [((), 1, 2), (["mask_token_id"], 2, 1)])
def test_a_tie_lists_its_equals_and_keeps_what_is_stated(stated, value, equal):
    result, _ = searched({1: -1.0, 2: -1.0002, 3: -2.0}, noise=0.0001, stated=stated)
    assert (result.value, result.certainty, result.equals) == (value, Certainty.TIED, [equal])


def test_a_clear_win_replaces_what_is_stated():
    assert searched({1: -1.0, 2: -1.5}, stated=["mask_token_id"])[0].value == 1


def test_when_all_tie_nothing_is_determined():
    assert searched({1: -1.0, 2: -1.0}, noise=0.0001)[0].certainty is Certainty.UNDETERMINED


@pytest.mark.parametrize(("after", "is_unsure"), [(Estimate(1.44, 3.83), True), (Estimate(1.03, 0.2), False)])
def test_a_refusal_says_when_its_interval_leaves_it_unsure(after, is_unsure):
    nothing = {"values": {}, "results": [], "by_block_size": {}}
    found = Calibration(before=after, after=after, held_out_prompts=[0, 1], is_estimate=False, **nothing)
    assert not found.is_trusted
    assert ("leave this unsure" in found.verdict) == is_unsure
