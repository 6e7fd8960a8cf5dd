"""Drafts as a tree under their anchor, and the rule that accepts them. A chain is a tree with no branches."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tree:
    """Node 0 is the anchor. A parent always comes before its children."""

    tokens: Tensor  # [nodes]
    parents: Tensor
    depths: Tensor
    ancestry: Tensor  # [nodes, nodes]: whether the column is the row itself or one of its ancestors
    is_chain: bool = False

    def accepted(self, choices: Tensor) -> Tensor:
        """[nodes]: a draft is accepted if it and all its ancestors equal what the target chose after their parents."""
        wrong = (self.tokens != choices[self.parents]) & (self.depths > 0)
        return ~(self.ancestry & wrong).any(dim=1)


def chain(anchor: Tensor, drafts: Tensor) -> Tree:
    depths = torch.arange(len(drafts) + 1, device=anchor.device)
    return Tree(torch.cat([anchor, drafts]), (depths - 1).clamp(min=0), depths, depths[:, None] >= depths, True)


def best_tree(anchor: Tensor, log_probs: Tensor, token_ids: Tensor | None, budget: int) -> Tree:
    """DDTree: the `budget` likeliest prefixes under per-position `log_probs` [positions, drafter's vocabulary].

    No prefix beats its parent, so the best overall are among each depth's best. That makes this a beam search, which
    finds what a best-first heap would without leaving the device.
    """
    top = log_probs.topk(min(budget, log_probs.shape[1]))
    candidates = top.indices if token_ids is None else token_ids[top.indices]
    scores, tokens, parents = [log_probs.new_zeros(1)], [anchor], [torch.zeros_like(anchor)]
    first_of_level = 0
    for level_scores, level_tokens in zip(top.values, candidates, strict=True):
        extended = (scores[-1][:, None] + level_scores).flatten()
        best = extended.topk(min(budget, len(extended)))
        parents.append(first_of_level + best.indices // len(level_tokens))
        tokens.append(level_tokens[best.indices % len(level_tokens)])
        first_of_level += len(scores[-1])
        scores.append(best.values)
    depths = torch.cat([torch.full_like(level, depth) for depth, level in enumerate(tokens)])
    # A stable sort keeps a parent ahead of a child with the same score.
    kept = (
        torch.cat(scores).nan_to_num(-torch.inf).sort(descending=True, stable=True).indices[: budget + 1].sort().values
    )
    kept_parents = torch.searchsorted(kept, torch.cat(parents)[kept]).clamp(max=len(kept) - 1)
    ancestry = torch.eye(len(kept), dtype=torch.bool, device=anchor.device)
    for _ in log_probs:
        ancestry = ancestry | ancestry[kept_parents]
    return Tree(torch.cat(tokens)[kept], kept_parents, depths[kept], ancestry)


def first_child(node: int, parents: list[int], tokens: list[int]) -> int | None:
    """The token of the likeliest draft under a node, or None under a leaf."""
    return next((token for parent, token in zip(parents[1:], tokens[1:], strict=True) if parent == node), None)
