"""A drafter joined to the embedding and head that it borrows: from tapped states to draft tokens."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dflash_core.decode.drafter import Context, Drafter
from dflash_core.decode.tree import Tree, best_tree, chain
from dflash_core.families.dflash.spec import DrafterSpec


@dataclass(frozen=True)
class Proposer:
    drafter: Drafter
    embedding: Tensor  # [vocabulary, hidden], with no scale or norm of the target's
    head: Callable[[Tensor], Tensor]
    token_ids: Tensor | None = None
    """For a reduced head, the target's id of each row."""

    def with_spec(self, spec: DrafterSpec) -> "Proposer":
        return replace(self, drafter=self.drafter.with_spec(spec))

    def states(
        self,
        anchor_tokens: Tensor,
        anchors: Tensor,
        context: Context,
        drafts: int,
        masks: Tensor | None = None,
        first: int | None = None,
    ) -> Tensor:
        """The final state of each position that predicts a draft, as [batch, anchors, drafts, hidden].

        `first` keeps only that many drafts. `masks` [batch] gives each row its own mask token.
        """
        spec = self.drafter.spec
        fill = anchor_tokens.new_full((1,), spec.mask_token_id) if masks is None else masks
        size = spec.block_length(drafts)
        blocks = fill[:, None, None].expand(max(len(anchor_tokens), len(fill)), anchors.shape[1], size).clone()
        blocks[..., 0] = anchor_tokens
        offsets = slice(size - drafts, size - drafts + (first or drafts))
        states: Tensor = self.drafter(self.embedding[blocks] * spec.input_embedding_scale, anchors, context, offsets)
        return states

    def logits(self, states: Tensor) -> Tensor:
        return self.drafter.shape_logits(self.head(states).to(states.device))

    def tree(self, anchor: Tensor, states: Tensor, logits: Tensor, budget: int) -> Tree:
        """One block's drafts: the likeliest chain, or with a `budget` the best tree of that many nodes."""
        if budget:
            return best_tree(anchor, logits.float().log_softmax(-1), self.token_ids, budget)
        if self.drafter.candidate_selector:
            return chain(anchor, self.drafter.candidate_selector(anchor, states, logits, self.token_ids))
        return chain(anchor, self.likeliest(logits))

    def likeliest(self, logits: Tensor) -> Tensor:
        """The top token of each row, as an id of the target's vocabulary."""
        rows = logits.argmax(-1)
        return rows if self.token_ids is None else self.token_ids[rows]


class DraftState:
    """One sequence's context keys and values. Only accepted tokens enter, so nothing is ever rolled back."""

    def __init__(self, proposer: Proposer, capacity: int) -> None:
        self.proposer, self.length = proposer, 0
        spec = proposer.drafter.spec
        shape = (len(spec.layer_types), 1, spec.num_key_value_heads, capacity, spec.head_dim)
        self.keys, self.values = proposer.embedding.new_empty(shape), proposer.embedding.new_empty(shape)

    def extend(self, taps: Tensor) -> None:
        added, end = self.proposer.drafter.context(taps[None], self.length), self.length + len(taps)
        self.keys[..., self.length : end, :], self.values[..., self.length : end, :] = added.keys, added.values
        self.length = end

    def draft(self, anchor: Tensor, drafts: int) -> tuple[Tensor, Tensor]:
        """States and logits, each [drafts, ...], of the block whose anchor follows the context."""
        context = Context(self.keys[..., : self.length, :], self.values[..., : self.length, :])
        states = self.proposer.states(anchor[None], torch.full_like(anchor, self.length)[None], context, drafts)[0, 0]
        return states, self.proposer.logits(states)
