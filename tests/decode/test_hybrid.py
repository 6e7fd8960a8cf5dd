import gc
import weakref

import pytest
import torch

from dflash_core.decode import hybrid
from dflash_core.decode.generate import Decoder
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import chain
from scripts.benchmarks.launches import costs
from scripts.lines import largest_error, random_tree
from scripts.qwen27b import real_sized_target
from tests.support.tiny import GREEDY, HYBRID_FAMILIES, VOCABULARY, tiny_model, tiny_proposer, tiny_target_model

PROMPT, TOLERANCE = torch.tensor([5, 17, 42, 8, 30, 2]), 1e-4
TREE = random_tree(17, VOCABULARY, PROMPT.device)
CHAIN = chain(TREE.tokens[:1], TREE.tokens[1:7])


@pytest.mark.parametrize("tree", [CHAIN, TREE], ids=["chain", "tree"])
@pytest.mark.parametrize("family", [*HYBRID_FAMILIES, "qwen3.5, by transformers"])
def test_every_node_scores_and_is_kept_as_if_its_line_ran_alone(family, tree):
    assert tree.depths.max() > 4, "some line must be longer than the convolution"
    assert largest_error(tiny_target_model(family), PROMPT, tree) < TOLERANCE


def test_a_prompt_shorter_than_the_convolution():
    assert largest_error(TargetModel(tiny_model("qwen3.5")), PROMPT[:1], TREE) < TOLERANCE


def test_a_convolution_that_reads_its_neighbours_in_the_row_would_be_caught(monkeypatch):
    windows = hybrid._windows
    monkeypatch.setattr(hybrid, "_windows", lambda parents, past: windows(torch.arange(len(parents)) - 1, past))
    assert largest_error(TargetModel(tiny_model("qwen3.5")), PROMPT, TREE) > 100 * TOLERANCE


def test_a_state_that_is_not_moved_past_the_accepted_nodes_would_be_caught(monkeypatch):
    monkeypatch.setattr(hybrid.ClosedForm, "advance", lambda *_: None)
    assert largest_error(TargetModel(tiny_model("qwen3.5")), PROMPT, TREE) > 100 * TOLERANCE


@pytest.mark.parametrize("family", ["qwen3.5", "qwen3.5, by transformers"])
def test_a_finished_request_frees_its_states_at_once_and_leaves_the_model_as_it_was(family):
    target = tiny_target_model(family)
    modules = dict(target.model.named_modules())
    decoder = Decoder(target, PROMPT.tolist(), 8, GREEDY, Speculation(tiny_proposer(target), 4))
    list(decoder.steps())
    state = decoder.stepper.state if target.why_not_fused else decoder.stepper.workspace.state
    states = weakref.ref((state.recurrent[0] if target.why_not_fused else state.recurrent).states)
    gc.disable()
    try:
        del decoder, state
        assert states() is None
    finally:
        gc.enable()
    assert dict(target.model.named_modules()) == modules


@pytest.mark.slow
def test_at_27b_a_verify_step_launches_and_holds_little_more_than_a_plain_one():
    found = costs(real_sized_target("meta"))
    plain = found["plain"].operations
    assert plain < found["chain"].operations <= 1.2 * plain
    assert plain < found["tree"].operations <= 1.4 * plain
    assert max(found["chain"].operations, found["tree"].operations) <= 3560
    assert 0 < found["chain"].peak_bytes < found["tree"].peak_bytes < 0.5e9
    assert plain < found["plain, by transformers alone"].operations, "the baseline must get the fastest plain path"
