from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import pytest
import torch

from dflash_core.decode.drafters.dflash import BlockProposer
from dflash_core.decode.generate import Decoder
from dflash_core.decode.packed import pack_linears
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import Tree, chain
from dflash_core.errors import RunError
from tests.support.tiny import (
    BLOCK,
    GREEDY,
    PASSES,
    VOCABULARY,
    WINDOW,
    decoded,
    generated,
    random_weights,
    tiny_model,
    tiny_proposer,
    tiny_spec,
    tiny_target_model,
)

PROMPT, LIMIT, DRAFTS = [5, 17, 42, 8], 6 * WINDOW, BLOCK - 1
EVERY_COUNT = [0, 1, 2, 3, 4, 4, 2, 0, 3, 1]
TOLERANCE = 2e-3


@cache
def truth(family):
    """transformers' answer, with its logits and tapped states from one pass with no cache."""
    model = tiny_target_model(family).model
    answer = generated(model, PROMPT, LIMIT)
    whole = model(torch.tensor([PROMPT + answer]), output_hidden_states=True, use_cache=False)
    taps = torch.cat([whole.hidden_states[i + 1] for i in tiny_spec().target_layer_ids], dim=-1)
    return answer, whole.logits[0, len(PROMPT) :], taps


@dataclass(frozen=True)
class Oracle(BlockProposer):
    """Drafts the known answer, but goes wrong after as many tokens as `counts` says."""

    ahead: Any = None
    counts: Any = None

    def tree(self, anchor, states, logits, budget):
        right = torch.tensor((self.ahead + [0] * DRAFTS)[1 : 1 + len(logits)])
        count = min(next(self.counts), len(logits))
        del self.ahead[: count + 1]
        drafts = torch.cat([right[:count], (right[count:] + 1) % VOCABULARY])
        return with_decoys(anchor, drafts, (right + 2) % VOCABULARY) if budget else chain(anchor, drafts)


def with_decoys(anchor, drafts, decoys):
    """Each draft has an elder sibling that is wrong, so the accepted nodes never stand in a row."""
    nodes = torch.arange(2 * len(drafts) + 1)
    depths = (nodes + 1) // 2
    ancestry = (nodes[:, None] == nodes) | ((nodes % 2 == 0) & (depths < depths[:, None]))
    tokens = torch.cat([anchor, torch.stack([decoys, drafts], dim=1).flatten()])
    return Tree(tokens, (2 * depths - 2).clamp(min=0), depths, ancestry)


def forced(family, counts, tree=False, stop_tokens=frozenset()):
    """The steps of a decode with those accept counts, and its largest errors in logits and in the drafter's context."""
    answer, logits, taps = truth(family)
    target = tiny_target_model(family, stop_tokens)
    pack_linears(target.model)
    oracle = Oracle(**vars(tiny_proposer(target)), ahead=list(answer), counts=cycle(counts))
    decoder = Decoder(target, PROMPT, LIMIT, GREEDY, Speculation(oracle, DRAFTS, 2 * DRAFTS * tree))
    scored = []
    space = getattr(decoder.stepper, "workspace", decoder.stepper)
    choose, space.choose = space.choose, lambda logits, at: (scored.append(logits), choose(logits, at))[1]
    space.choose.draws = choose.draws
    steps = list(decoder.steps())
    drafting = space.host.drafting if target.why_not_fused else space.contexts[0]
    kept = torch.cat([own[:: 1 + tree][: len(step.tokens)] for own, step in zip(scored[1:], steps[1:], strict=True)])
    length = len(PROMPT) + len(kept) - len(steps[-1].tokens)
    context = oracle.drafter.context(oracle.drafter.mix(taps[:, :length]))
    errors = [kept - logits[: len(kept)], drafting.whole_context.keys[..., :length, :] - context.keys]
    return steps, max(float(error.abs().max()) for error in errors)


def tokens_of(steps):
    return [token for step in steps for token in step.tokens]


@pytest.mark.parametrize("family", PASSES)
def test_plain_decoding_and_a_useless_drafter_give_what_generate_gives(family):
    target, answer = tiny_target_model(family), truth(family)[0]
    assert len(set(answer)) > LIMIT / 4, "an answer that repeats itself would prove little"
    assert decoded(target, PROMPT, LIMIT) == answer
    assert decoded(target, PROMPT, LIMIT, Speculation(tiny_proposer(target), DRAFTS)) == answer


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("family", PASSES)
def test_every_accept_count_rolls_back_exactly(family, tree):
    steps, error = forced(family, EVERY_COUNT, tree)
    assert tokens_of(steps) == truth(family)[0]
    assert [len(step.tokens) - 1 for step in steps[1:11]] == EVERY_COUNT
    assert error < TOLERANCE


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("family", PASSES)
def test_a_stop_token_inside_a_block_ends_the_answer(family, tree):
    answer = truth(family)[0]
    stop = next(t for i, t in enumerate(answer) if i > BLOCK and i % BLOCK in (1, 2, 3) and answer.index(t) == i)
    steps, _ = forced(family, [DRAFTS], tree, frozenset([stop]))
    assert tokens_of(steps) == generated(tiny_target_model(family).model, PROMPT, LIMIT, eos_token_id=stop)
    assert len(steps[-1].tokens) < BLOCK


@pytest.mark.parametrize("family", PASSES)
def test_a_real_tree_and_a_prompt_longer_than_the_window(family):
    target, prompt = tiny_target_model(family), list(range(10, 10 + 3 * WINDOW))
    speculation = Speculation(tiny_proposer(target), DRAFTS, tree_budget=60)
    steps = list(Decoder(target, prompt, LIMIT, GREEDY, speculation).steps())
    assert tokens_of(steps) == generated(target.model, prompt, LIMIT)
    assert len(steps) < LIMIT, "a wide tree accepts something by chance"


@pytest.mark.parametrize("limit", [1, 2, 3, BLOCK + 1])
def test_the_limit_is_kept(limit):
    target, answer = TargetModel(tiny_model()), truth("llama")[0]
    oracle = Oracle(**vars(tiny_proposer(target)), ahead=list(answer), counts=cycle([DRAFTS]))
    assert decoded(target, PROMPT, limit, Speculation(oracle, DRAFTS)) == answer[:limit]


@pytest.mark.parametrize("budget", [0, 8])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_non_finite_activations_are_named_as_the_cause(family, budget):
    target, weights = tiny_target_model(family), random_weights(tiny_spec())
    weights["layers.1.mlp.up_proj.weight"][0, 0] = torch.nan
    with pytest.raises(RunError, match="drafter's activations are not finite"):
        decoded(target, PROMPT, LIMIT, Speculation(tiny_proposer(target, weights=weights), DRAFTS, budget))
    target.layers[1].mlp.up_proj.weight[0, 0] = torch.inf
    with pytest.raises(RunError, match="target's activations are not finite"):
        decoded(target, PROMPT, LIMIT)


@pytest.mark.parametrize("budget", [0, 8])
@pytest.mark.parametrize("family", ["qwen3", "qwen3, by transformers"])
def test_a_step_goes_to_the_host_once(family, budget, monkeypatch):
    target, trips = tiny_target_model(family), []
    steps = Decoder(target, PROMPT, LIMIT, GREEDY, Speculation(tiny_proposer(target), DRAFTS, budget)).steps()
    next(steps)
    for name in ("tolist", "item", "__bool__", "__int__", "__float__", "__index__", "cpu", "nonzero"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda *a, name=name, real=real: (trips.append(name), real(*a))[1])
    next(steps)
    assert trips == ["tolist"]
