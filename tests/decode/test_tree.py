from itertools import product

import pytest
import torch

from dflash_core.decode.tree import best_tree, chain

ANCHOR = torch.tensor([9])


def prefixes(tree):
    return {tuple(tree.tokens[line][1:].tolist()) for line in tree.ancestry[1:]}


@pytest.mark.parametrize("budget", [1, 2, 7, 30, 84, 500])
@pytest.mark.parametrize("seed", range(3))
def test_the_tree_holds_exactly_the_likeliest_prefixes(budget, seed):
    log_probs = (2 * torch.randn(3, 4, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)
    every = [path for depth in (1, 2, 3) for path in product(range(4), repeat=depth)]
    every.sort(key=lambda path: -sum(log_probs[depth, token] for depth, token in enumerate(path)))
    tree = best_tree(ANCHOR, log_probs, None, budget)
    assert prefixes(tree) == set(every[:budget])
    assert tree.depths.tolist() == (tree.ancestry.sum(1) - 1).tolist()


def test_certain_drafts_make_a_chain_and_a_reduced_head_gives_the_targets_ids():
    log_probs = torch.tensor([[0.0, -torch.inf], [-torch.inf, 0.0]])
    assert prefixes(best_tree(ANCHOR, log_probs, torch.tensor([40, 70]), 2)) == {(40,), (40, 70)}


def test_a_right_draft_after_a_wrong_one_is_not_accepted():
    drafts = chain(ANCHOR, torch.tensor([1, 2, 3]))
    assert drafts.accepted(torch.tensor([1, 7, 3, 4])).tolist() == [True, True, False, False]
