from collections import Counter
from itertools import product

import pytest
import torch
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from dflash_core.decode.sampling import probabilities
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import Tree
from dflash_core.runs.request import Sampling
from tests.support.tiny import decoded, tiny_model, tiny_proposer, tiny_spec

WORDS, LENGTH, SAMPLES, PROMPT = 4, 3, 600, [1, 2]
SAMPLING = Sampling(temperature=2.5, top_k=3, top_p=0.95)


def transformers_probabilities(logits, sampling):
    warpers = [TemperatureLogitsWarper(sampling.temperature), TopPLogitsWarper(sampling.top_p)]
    warpers[1:1] = [TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    return LogitsProcessorList(warpers)(None, logits).softmax(-1)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1.0), (5, 1.0), (0, 0.7), (9, 0.5), (1000, 0.01)])
def test_temperature_top_k_and_top_p_mean_what_they_mean_in_transformers(top_k, top_p):
    logits = 2 * torch.randn(20, 50, generator=torch.Generator().manual_seed(0))
    sampling = Sampling(temperature=0.8, top_k=top_k, top_p=top_p)
    torch.testing.assert_close(probabilities(logits, sampling), transformers_probabilities(logits, sampling))


def chance_of_such_a_sample(budget):
    """The p-value of a chi-squared test of speculative samples against each sequence's exact probability."""
    target = TargetModel(tiny_model(vocab_size=WORDS, num_hidden_layers=1))
    spec = tiny_spec(target_layer_ids=(0,), layer_types=tiny_spec().layer_types[:1])
    speculation = Speculation(tiny_proposer(target, spec), drafts=2, tree_budget=budget)
    seen = Counter(tuple(decoded(target, PROMPT, LENGTH, speculation, SAMPLING.for_prompt(i))) for i in range(SAMPLES))
    answers = torch.tensor(list(product(range(WORDS), repeat=LENGTH)))
    logits = target.model(torch.cat([torch.tensor(PROMPT).expand(len(answers), -1), answers], 1)).logits
    chances = transformers_probabilities(logits[:, len(PROMPT) - 1 : -1].flatten(0, 1), SAMPLING)
    expected = chances.gather(1, answers.reshape(-1, 1)).view(-1, LENGTH).prod(1) * SAMPLES
    observed = torch.tensor([seen[tuple(answer)] for answer in answers.tolist()])
    common = expected >= 5  # The rest share a cell, as the test requires.
    observed, expected = (torch.cat([each[common], each[~common].sum()[None]]) for each in (observed, expected))
    statistic = ((observed - expected) ** 2 / expected.clamp(min=1e-9)).sum()
    return float(torch.special.gammaincc(common.sum() / 2, statistic / 2))


@pytest.mark.parametrize("budget", [0, 2])
def test_speculation_keeps_the_targets_distribution(budget):
    assert chance_of_such_a_sample(budget) > 0.01


def test_that_test_fails_when_wrong_drafts_are_accepted(monkeypatch):
    monkeypatch.setattr(Tree, "accepted", lambda tree, _: torch.ones_like(tree.tokens, dtype=torch.bool))
    assert chance_of_such_a_sample(0) < 1e-6


def test_a_seed_gives_the_same_text_with_and_without_a_drafter():
    target, sampling = TargetModel(tiny_model()), Sampling(temperature=1, top_p=0.9, seed=7)
    plain = decoded(target, PROMPT, 30, None, sampling)
    assert decoded(target, PROMPT, 30, Speculation(tiny_proposer(target), 4, 40), sampling) == plain
    assert decoded(target, PROMPT, 30, None, sampling.for_prompt(1)) != plain
