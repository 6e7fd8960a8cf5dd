"""Scoring one drafter after another, with the trace and the target's embedding and head kept loaded."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.drafters.layers import Context
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import Step
from dflash_core.replay.replay import (
    HOPELESS,
    POSITION_DECAY,
    SCORED_DRAFTS,
    Shortlist,
    batches,
    context_of,
    replay,
    replay_batch,
)
from dflash_core.replay.trace import Trace
from dflash_core.replay.trace_file import WHOLE, TracedPrompt
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Acceptance
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import JobRequest
from dflash_core.store.facts import RunFacts
from dflash_core.target.target import Target
from dflash_core.training.records import Score

ANCHORS = 5
KEPT_TAPS_BYTES = 2_000_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _KeptPrompt(TracedPrompt):
    kept: LRUCache[Hashable, Tensor]

    def outputs(self, layers: Sequence[int], positions: slice = WHOLE) -> Tensor:
        if (found := self.kept.get(key := (self.index, tuple(layers), positions.start, positions.stop))) is None:
            found = super().outputs(layers, positions)
            with suppress(ValueError):  # It is larger than the whole cache.
                self.kept[key] = found
        return found


@dataclass(frozen=True)
class _Loaded:
    sequences: list[TracedPrompt]
    embedding: Tensor
    head: Tensor
    fast_head: Callable[[Tensor], Tensor]


class CheckpointScorer:
    def __init__(self, target: Target, request: JobRequest, reporter: Reporter) -> None:
        self.request, self.trace = request, Trace(target, request, reporter)
        self.taps: set[int] = set()
        self.loaded: _Loaded | None = None
        reporter.add_facts(RunFacts(engine_version=f"replay, torch {torch.__version__}"))

    def prepare(self, taps: Collection[int]) -> _Loaded:
        """Loads the target only if the trace lacks these layers. A failure here is not the drafter's."""
        if self.loaded is None or not self.taps.issuperset(taps):
            self.loaded, self.taps = None, self.taps.union(taps)
            kept = LRUCache[Any, Tensor](KEPT_TAPS_BYTES, lambda tensor: tensor.nbytes)
            sequences = [_KeptPrompt(**vars(each), kept=kept) for each in self.trace.sequences(sorted(self.taps))]
            embedding, head = self.trace.embedding_and_lm_head()
            self.loaded = _Loaded([*sequences], embedding, head, fast_linear(head))
        return self.loaded

    @torch.inference_mode()
    def score(self, contender: Contender, drafts: int) -> Score:
        loaded, limit = self.prepare(contender.taps), self.request.max_new_tokens
        source, own_head = load_source(contender, loaded.embedding, loaded.fast_head, no_progress)
        speculation = Speculation(source, drafts)
        if not isinstance(source, Proposer):
            return _score([steps for _, steps in replay(speculation, None, loaded.sequences, limit)], drafts, None)
        shortlist = Shortlist(source, loaded.head if own_head is None else own_head, loaded.sequences)
        replayed, sums = [], []
        for batch in batches(loaded.sequences):
            context = context_of(source, batch)
            replayed += replay_batch(source, speculation, shortlist, batch, context, limit, names_rejections=False)
            sums.append(_likelihood_sums(source, shortlist, batch, context, drafts))
        totals, weights = torch.cat(sums, dim=1)
        return _score(replayed, drafts, (totals / weights.mean()).tolist() if weights.any() else None)


def _likelihood_sums(
    proposer: Proposer, shortlist: Shortlist, batch: list[TracedPrompt], context: Context, drafts: int
) -> Tensor:
    """[2, batch]: weighted sums of the log-likelihoods of the first drafts, and of their weights.

    The anchors are spread evenly over each answer, so every checkpoint is asked the same questions.
    """
    tokens = pad_sequence([each.tokens for each in batch], batch_first=True)
    starts, ends = tokens.new_tensor([(each.prompt_length, len(each.tokens)) for each in batch]).T[..., None]
    anchors = starts + (ends - 1 - starts) * torch.arange(ANCHORS, device=tokens.device) // ANCHORS
    offsets = torch.arange(min(SCORED_DRAFTS, drafts), device=tokens.device)
    positions = anchors[..., None] + 1 + offsets
    previous, wanted = (
        tokens.gather(1, at.flatten(1).minimum(ends - 1)).view_as(at) for at in (positions - 1, positions)
    )
    states = proposer.states(previous, anchors, context, drafts).contiguous()
    columns = shortlist.column[wanted]
    chosen = shortlist.proposer.logits(states).float().log_softmax(-1).gather(-1, columns.clamp(min=0)[..., None])
    weights = ((positions < ends[..., None]) & (columns >= 0)) * POSITION_DECAY**offsets
    return torch.stack([(chosen[..., 0].nan_to_num(HOPELESS) * weights).sum((1, 2)), weights.sum((1, 2))])


def _score(replayed: list[list[Step]], drafts: int, likelihoods: list[float] | None) -> Score:
    accepted = [[len(step.tokens) - 1 for step in steps[1:]] for steps in replayed]
    counts = Acceptance.of_steps([count for own in accepted for count in own], 0, drafts)
    return Score(
        tokens=[len(own) + sum(own) for own in accepted],
        steps=list(map(len, accepted)),
        by_position=[survived / max(1, counts.steps) for survived in counts.survived],
        likelihoods=likelihoods,
    )
