"""A drafter's network joined to the embedding and head that it uses: from tapped states to draft tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dflash_core.decode.drafters.layers import Context, Network
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.sampling import top_rows
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.tree import Tree, chain
from dflash_core.families.base.spec import Spec


class Proposals(NamedTuple):
    trees: list[Tree]
    logits: Tensor  # [batch, drafts, head rows]


@dataclass(frozen=True)
class Proposer(ABC):
    """A batch axis of 1 stands for the whole batch."""

    drafter: Network
    embedding: Tensor  # [vocabulary, hidden], with no scale or norm of the target's
    head: Callable[[Tensor], Tensor]
    token_ids: Tensor | None = None
    """For a reduced head, the target's id of each row."""

    @abstractmethod
    def context(self, mixed: Tensor, following: Tensor, start: int | Tensor = 0) -> Context:
        """From the mixed taps [batch, tokens, hidden] at positions from `start`, and the token that follows each."""

    @abstractmethod
    def states(
        self, previous: Tensor, anchors: Tensor, context: Context, drafts: int, masks: Tensor | None = None
    ) -> Tensor:
        """What `logits` takes, for the first few of `drafts` after each anchor: [batch, anchors, few, width].

        `previous` [batch, anchors, few] is the token before each draft, the anchor first. Given the true tokens, the
        drafts up to the first wrong one are those of `propose`. `masks` [batch] gives each row its own mask token.
        """

    @abstractmethod
    def propose(
        self, tokens: Tensor, anchors: Tensor, context: Context, speculation: Speculation, rooms: list[int]
    ) -> Proposals:
        """For each sequence, drafts under the anchor `tokens` at positions `anchors`, no deeper than its room."""

    def has_fixed_shape(self, speculation: Speculation) -> bool:
        """Whether `propose_all` stands for `propose`."""
        return True

    def propose_all(
        self, token: Tensor, anchor: Tensor, context: Context, speculation: Speculation, room: Tensor
    ) -> Proposals:
        """For one sequence, in one shape whatever its `room`. The nodes within that are those of `propose`."""
        return self.propose(token, anchor, context, speculation, [speculation.drafts])

    def takes_likeliest(self, speculation: Speculation) -> bool:
        """Whether it proposes a whole chain of the top tokens of `logits`."""
        return True

    def logits(self, states: Tensor) -> Tensor:
        return self.head(states).to(states.device)

    def likeliest(self, logits: Tensor) -> Tensor:
        """The top token of each row, as an id of the target's vocabulary."""
        rows = top_rows(logits)
        return rows if self.token_ids is None else self.token_ids[rows]

    def with_spec(self, spec: Spec) -> Self:
        return replace(self, drafter=self.drafter.with_spec(spec))

    def with_rows(self, head: Tensor, rows: Tensor) -> Self:
        """The same drafter with only these rows of its head, whose plain weight is `head`."""
        ids = rows if self.token_ids is None else self.token_ids[rows]
        return replace(self, head=fast_linear(head[rows]), token_ids=ids)

    @property
    def taps(self) -> tuple[int, ...]:
        return self.drafter.spec.target_layer_ids

    def begin(self, first_token: int, capacity: int) -> "DraftState":
        return DraftState(self, capacity)


def chains(tokens: Tensor, drafts: Tensor, lengths: list[int]) -> list[Tree]:
    """For each of the anchor `tokens`, a chain of so many of its `drafts`."""
    return [chain(tokens[row : row + 1], drafts[row, :length]) for row, length in enumerate(lengths)]


class DraftState:
    """One sequence's context, in buffers that are allocated once."""

    def __init__(self, proposer: Proposer, capacity: int) -> None:
        self.proposer, self.capacity, self.length = proposer, capacity, 0
        self.buffers: list[Tensor] = []

    def extend(self, taps: Tensor | None, following: Tensor) -> None:
        if taps is None:
            raise ValueError("A drafter needs the target's tapped states.")
        added = self.proposer.context(self.proposer.drafter.mix(taps[None]), following[None], self.length)
        parts, end = (added.keys, added.values, added.inputs), self.length + len(taps)
        self.buffers = self.buffers or [each.new_zeros(*each.shape[:3], self.capacity, each.shape[4]) for each in parts]
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer[..., self.length : end, :] = part
        self.length = end

    def write(self, taps: Tensor, following: Tensor, positions: Tensor) -> None:
        """Like `extend`, at consecutive `positions` that only the device knows."""
        added = self.proposer.context(self.proposer.drafter.mix(taps[None]), following[None], positions[:1])
        for buffer, part in zip(self.buffers, (added.keys, added.values, added.inputs), strict=True):
            buffer.index_copy_(3, positions, part)

    @property
    def whole_context(self) -> Context:
        """With zeros where nothing has been added."""
        keys, values, inputs = self.buffers
        return Context(keys, values, inputs)

    @property
    def context(self) -> Context:
        return self.whole_context.part(slice(None), self.length, self.length)

    def propose(self, anchor: Tensor, speculation: Speculation, room: int) -> tuple[Tree, Tensor]:
        position = torch.full_like(anchor, self.length)
        trees, logits = self.proposer.propose(anchor, position, self.context, speculation, [room])
        return trees[0], logits[0]
