"""Prompts that are answered together get the tokens and the outputs that each would get alone."""

from collections import defaultdict

import pytest
import torch
import transformers

from dflash_core.decode import batch
from dflash_core.decode.batch import Asked, Batch
from dflash_core.decode.target import TargetModel
from dflash_core.runs.request import Sampling
from tests.support.tiny import FAMILIES, GREEDY, SIZES, decoded, generated, tiny_model

START = [7, 7, 21, 4, 90, 33, 12, 8, 5, 61]
PROMPTS = [[*START, *rest] for rest in ([], [1], [2], [9, 9, 4], [3, 1, 4, 1, 5, 9, 2, 6], list(range(40, 61)))]
LAYERS = [[0, 3], [1], [0, 1, 2, 3], [], [3], [0, 3]]
LIMIT = 14


@pytest.fixture(autouse=True)
def small_passes(monkeypatch):
    monkeypatch.setattr(batch, "PASS_TOKENS", 8)


def answered(target, prompts, limit=LIMIT, sampling=GREEDY):
    asked = [Asked(prompt, LAYERS[row], sampling.for_prompt(row)) for row, prompt in enumerate(prompts)]
    outputs, answers = defaultdict(list), {}
    for row, found in Batch(target, asked, limit).run():
        assert row not in answers
        if torch.is_tensor(found):
            outputs[row].append(found)
        else:
            answers[row] = found
    for row, prompt in enumerate(prompts):
        tokens = torch.tensor(prompt + answers[row][:-1])
        if LAYERS[row]:
            alone = target.forward(tokens, None, LAYERS[row]).taps
            torch.testing.assert_close(torch.cat(outputs[row]).flatten(1), alone, atol=2e-3, rtol=1e-3)
    return [answers[row] for row in range(len(prompts))]


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_end_at_their_own_stop_tokens_and_the_others_go_on(family):
    model = tiny_model(family)
    whole = [generated(model, prompt, LIMIT) for prompt in PROMPTS]
    stops = [whole[0][2], whole[3][7]]
    found = answered(TargetModel(model, frozenset(stops)), PROMPTS)
    assert found == [generated(model, prompt, LIMIT, eos_token_id=stops) for prompt in PROMPTS]
    assert len(set(map(len, found))) > 1


@pytest.mark.parametrize("family", ["gemma3", "qwen3.5"])
@pytest.mark.parametrize("prompts", [PROMPTS[-1:], [[5, 6], [8, 9, 2]], [[5], [5, 6]], [START, START]])
def test_one_prompt_or_few_tokens_or_nothing_in_common(family, prompts):
    target = TargetModel(tiny_model(family))
    assert answered(target, prompts) == [generated(target.model, prompt, LIMIT) for prompt in prompts]
    assert answered(target, prompts, limit=0) == [[]] * len(prompts)


def test_sampled_answers_are_the_live_engines():
    target, sampling = TargetModel(tiny_model("qwen3")), Sampling(temperature=1.5, top_k=20, seed=4)
    live = [decoded(target, prompt, LIMIT, None, sampling.for_prompt(row)) for row, prompt in enumerate(PROMPTS)]
    stopping = TargetModel(target.model, frozenset([live[1][3]]))
    assert answered(target, PROMPTS, sampling=sampling) == live != answered(target, PROMPTS)
    ended = answered(stopping, PROMPTS, sampling=sampling)
    assert ended == [whole[: len(own)] for whole, own in zip(live, ended, strict=True)] != live


def test_a_target_whose_cache_only_transformers_knows_is_answered_by_it():
    torch.manual_seed(0)
    config = transformers.Lfm2Config(**SIZES, layer_types=["conv", "full_attention"] * 2)
    target = TargetModel(transformers.Lfm2ForCausalLM(config).requires_grad_(False))
    assert not target.has_known_cache
    assert answered(target, PROMPTS) == [generated(target.model, prompt, LIMIT) for prompt in PROMPTS]
