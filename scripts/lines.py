"""A tree's scores, held against running each node's line alone through transformers."""

import random

import torch
from torch import Tensor

from dflash_core.decode.fixed.state import FixedState
from dflash_core.decode.target import Scores, TargetModel, TargetState
from dflash_core.decode.tree import Tree, chain

SPARE_PLACES = 2


def random_tree(nodes: int, vocabulary: int, device: torch.device) -> Tree:
    """Deep enough that some lines outgrow the short convolution, and bushy enough that most do not stand in a row."""
    choose = random.Random(nodes)
    parents = [0, *(choose.randrange(max(0, node - 4), node) for node in range(1, nodes))]
    ancestry = torch.eye(nodes, dtype=torch.bool)
    for node, parent in enumerate(parents):
        ancestry[node] |= ancestry[parent].clone()
    tokens = torch.tensor([choose.randrange(vocabulary) for _ in parents], device=device)
    return Tree(tokens, torch.tensor(parents, device=device), (ancestry.sum(1) - 1).to(device), ancestry.to(device))


class _OwnPass:
    """Our own pass, called as transformers' is."""

    def __init__(self, target: TargetModel, capacity: int) -> None:
        self.state = FixedState(target, capacity + SPARE_PLACES)

    def prefill(self, tokens: Tensor) -> None:
        self.state.prefill(tokens, ())

    def score(self, tree: Tree) -> Scores:
        self.tree = tree
        return self.state.score(tree, (), self.state.capacity)

    def keep(self, path: list[int]) -> None:
        filled = (path + path[-1:] * SPARE_PLACES)[: len(self.tree.tokens)]
        self.state.keep(self.tree, torch.tensor(filled, device=self.tree.tokens.device))


@torch.inference_mode()
def largest_error(target: TargetModel, prompt: Tensor, tree: Tree) -> float:
    """Over every node's logits, and those of a plain step and a chain after keeping each node. Relative to the norm."""
    errors, following = [], tree.tokens[:4]
    for node, line in enumerate(tree.ancestry):
        path = line.nonzero()[:, 0].tolist()
        state = (TargetState if target.why_not_fused else _OwnPass)(
            target, len(prompt) + len(tree.tokens) + len(following)
        )
        state.prefill(prompt)
        found = [state.score(tree).logits[node : node + 1]]
        state.keep(path)
        found.append(state.score(chain(following[:1], following[:0])).logits)
        state.keep([0])
        found.append(state.score(chain(following[1:2], following[2:])).logits)
        alone = torch.cat([prompt, tree.tokens[path], following])[None]
        true = target.model(alone, use_cache=False).logits[0, -1 - len(following) :].float()
        errors.append((torch.cat(found) - true).norm(dim=1) / true.norm(dim=1))
    return float(torch.cat(errors).max())
