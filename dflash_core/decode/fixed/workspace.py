"""The tensors that steps work on, and the work of a step. None of it reads from the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dflash_core.decode.drafters.proposer import DraftState, Proposer
from dflash_core.decode.fixed.state import FixedState
from dflash_core.decode.sampling import TokenChooser
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import is_sound, report
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import Tree, chain
from dflash_core.runs.request import Sampling

SMALLEST_BUCKET = 128
ALIGNMENT = 16
"""CUDA's attention kernels copy a mask whose rows are not a multiple of it."""
TRIAL_TOKENS = 4
"""The length of the prompt on which a captured step is checked."""


class Outcome(NamedTuple):
    report: Tensor
    top_logits: Tensor
    taps: Tensor | None = None
    following: Tensor | None = None
    """These two are of the accepted nodes, for a drafter that the host leads."""


class Work(NamedTuple):
    """What one graph does. Equal ones launch the same operations on the same tensors."""

    does: Callable[["Workspace", "Work"], Outcome]
    way: int
    """Its place among the workspace's speculations."""
    bucket: int
    given_drafts: int = 0


class Workspace:
    """For one request at a time, within these lengths, with any of these speculations or with None for plain steps.

    Only the seed of the sampling may change between requests.
    """

    def __init__(
        self,
        target: TargetModel,
        longest_prompt: int,
        limit: int,
        sampling: Sampling,
        speculations: Sequence[Speculation | None],
    ) -> None:
        self.target, self.speculations = target, speculations
        nodes = max(map(most_nodes, speculations))
        capacity = max(longest_prompt + limit, TRIAL_TOKENS + nodes) + nodes
        self.capacity = capacity + -capacity % ALIGNMENT
        self.state = FixedState(target, self.capacity)
        self.choose = TokenChooser(sampling, limit + 2 * nodes, target.device)
        self.anchor, self.produced, self.limit, self.drafter_is_sound = self.state.slots.new_ones(4, 1)
        self.given = self.state.slots.new_zeros(nodes)
        by_source: dict[int, DraftState] = {}
        self.contexts = {
            way: by_source.setdefault(id(each.source), DraftState(each.source, self.capacity))
            for way, each in enumerate(speculations)
            if each and isinstance(each.source, Proposer) and each.source.has_fixed_shape(each)
        }
        """For the speculations that draft within the step."""
        self.captured: dict[Work, Callable[[], Outcome]] = {}

    def way_of(self, speculation: Speculation | None) -> int:
        return next(way for way, each in enumerate(self.speculations) if each is speculation)

    def bucket_for(self, way: int, length: int) -> int:
        """How many slots a step reads after a context of that length. It doubles, so there are few."""
        nodes = most_nodes(self.speculations[way])
        needed = max(length, TRIAL_TOKENS + nodes) + nodes
        return min(self.capacity, max(SMALLEST_BUCKET, 1 << (needed - 1).bit_length()))

    def every_work(self, way: int, shortest: int, longest: int) -> Iterator[Work]:
        """What a request may ask for while its context is within these lengths."""
        speculation, bucket = self.speculations[way], self.bucket_for(way, shortest)
        while True:
            if way in self.contexts:
                yield from (Work(Workspace.whole_step, way, bucket), Work(Workspace.drafting_alone, way, bucket))
            else:
                counts = range(1 + speculation.drafts if speculation else 1)
                yield from (Work(Workspace.given_step, way, bucket, count) for count in counts)
            if bucket >= self.bucket_for(way, longest):
                return
            bucket = min(self.capacity, 2 * bucket)

    def do(self, work: Work) -> Outcome:
        return self.captured[work]() if work in self.captured else work.does(self, work)

    def prefill(self, way: int, prompt: Tensor, limit: int) -> tuple[Tensor, Tensor | None, Tensor]:
        """Begin a request. Returns the last position's logits, the taps, and the token after each position."""
        logits, taps = self.state.prefill(prompt, self._taps(way))
        self.anchor.copy_(self.choose(logits, torch.zeros_like(self.anchor)))
        self.produced.fill_(1)
        self.limit.fill_(limit)
        self.drafter_is_sound.fill_(1)
        following = torch.cat([prompt[1:], self.anchor])
        if context := self.contexts.get(way):
            context.length = 0
            context.extend(taps, following)
        return logits, taps, following

    def _taps(self, way: int) -> tuple[int, ...]:
        speculation = self.speculations[way]
        return speculation.source.taps if speculation else ()

    def whole_step(self, work: Work) -> Outcome:
        """Draft, verify, accept and commit."""
        room = self.limit - self.produced - 1
        tree, logits, depth = self._drafted(work, room)
        positions = self.state.length + self.state.slots[: depth + 1]
        outcome = self._verify(work, tree, depth, room, is_sound(logits))
        assert outcome.taps is not None and outcome.following is not None
        self.contexts[work.way].write(outcome.taps, outcome.following, positions)
        return Outcome(outcome.report, outcome.top_logits)

    def given_step(self, work: Work) -> Outcome:
        """Verify the chain in `given`, accept and commit. With no drafts, that is a plain step."""
        count = work.given_drafts
        return self._verify(work, chain(self.anchor, self.given[:count]), count, count, self.drafter_is_sound)

    def drafting_alone(self, work: Work) -> Outcome:
        """The drafter's part of a step, on made-up states, to time it. The request cannot go on after it."""
        tree, logits, depth = self._drafted(work, self.limit)
        context, positions = self.contexts[work.way], self.state.length + self.state.slots[: depth + 1]
        taps = logits.new_zeros(depth + 1, len(self._taps(work.way)) * self.target.embedding.shape[1])
        context.write(taps, self.anchor.expand(depth + 1), positions)
        return Outcome(tree.tokens, logits[0].amax(-1))

    def _drafted(self, work: Work, room: Tensor) -> tuple[Tree, Tensor, int]:
        """The drafts, their logits, and how deep they can be."""
        speculation, context = self.speculations[work.way], self.contexts[work.way]
        assert speculation is not None
        within = context.whole_context.part(slice(None), work.bucket, earliest_anchor=0)
        (tree,), logits = context.proposer.propose_all(self.anchor, self.state.length, within, speculation, room)
        return tree, logits, min(speculation.drafts, len(tree.tokens) - 1)

    def _verify(self, work: Work, tree: Tree, depth: int, room: Tensor | int, drafter_is_sound: Tensor) -> Outcome:
        logits, taps = self.state.score(tree, self._taps(work.way), work.bucket)
        choices, top_logits = self.choose(logits, self.produced + tree.depths), logits.amax(-1)
        is_drafted = tree.depths <= room
        accepted = tree.accepted(choices) & is_drafted
        depths = self.state.slots[: depth + 1].minimum(accepted.sum() - 1)
        path = depths if tree.is_chain else ((tree.depths == depths[:, None]) & accepted).int().argmax(1)
        found, following = report(tree, accepted, choices, is_drafted, top_logits, drafter_is_sound), choices[path]
        self.produced += self.state.keep(tree, path)
        self.anchor.copy_(following[-1:])
        return Outcome(found, top_logits, None if taps is None else taps[path], following)

    def clear(self) -> None:
        """A masked slot must still be finite, since its weight of 0 multiplies it."""
        for tensor in (self.state.cache, *(each for context in self.contexts.values() for each in context.buffers)):
            tensor.zero_()


def most_nodes(speculation: Speculation | None) -> int:
    return 1 + max(speculation.drafts, speculation.tree_budget) if speculation else 1
