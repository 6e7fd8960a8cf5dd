"""A tree's scores, held against running each node's line alone through transformers."""

import random

import torch
from torch import Tensor

from dflash_core.decode.target import TargetModel, TargetState
from dflash_core.decode.tree import Tree, chain


def random_tree(nodes: int, vocabulary: int, device: torch.device) -> Tree:
    """Deep enough that some lines outgrow the short convolution, and bushy enough that most do not stand in a row."""
    choose = random.Random(nodes)
    parents = [0, *(choose.randrange(max(0, node - 4), node) for node in range(1, nodes))]
    ancestry = torch.eye(nodes, dtype=torch.bool)
    for node, parent in enumerate(parents):
        ancestry[node] |= ancestry[parent].clone()
    tokens = torch.tensor([choose.randrange(vocabulary) for _ in parents], device=device)
    return Tree(tokens, torch.tensor(parents, device=device), (ancestry.sum(1) - 1).to(device), ancestry.to(device))


@torch.inference_mode()
def largest_error(target: TargetModel, prompt: Tensor, tree: Tree) -> float:
    """Over every node's logits, and those of a plain step and a chain after keeping each node. Relative to the norm."""
    errors, following = [], tree.tokens[:4]
    for node, line in enumerate(tree.ancestry):
        path = line.nonzero()[:, 0].tolist()
        state = TargetState(target, len(prompt) + len(tree.tokens) + len(following))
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
