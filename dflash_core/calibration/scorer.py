"""How well a candidate config explains the target: the mean log-likelihood that the drafter gives to its tokens.

Acceptance length would be the natural score, but it is so noisy that it ranks near misses above the truth.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from statistics import fmean
from typing import TypeVar

import torch
from cachetools import LRUCache, cachedmethod
from torch import Tensor
from torch.nn.functional import linear

from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.families.base.spec import Spec
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.replay.replay import HOPELESS, POSITION_DECAY, SCORED_DRAFTS, Shortlist
from dflash_core.replay.trace_file import TracedPrompt

ANCHOR_STRIDE = 8
MAX_ANCHORS = 11
PHASES = (0, 4, 2, 6, 1, 5, 3, 7)
"""Each phase shifts all anchors by this offset. Further phases give more samples when candidates are close."""
BATCH_VALUES = 2**23
PROJECTION_CACHE_BYTES = 1_500_000_000
Value = TypeVar("Value")


def _prompt_weights(sequences: Sequence[TracedPrompt]) -> dict[TracedPrompt, float]:
    """Weights that average 1. A short answer has few anchors, so its score is noisier and counts for less."""
    spans = {s: min(len(s.tokens) - s.prompt_length, ANCHOR_STRIDE * MAX_ANCHORS) for s in sequences}
    usual = fmean(spans.values())
    return {sequence: span / usual for sequence, span in spans.items()}


def _one_if_all_equal(values: list[Value]) -> list[Value]:
    """If all values are equal, keep one, so that it is computed once and broadcast over the batch."""
    return values if len(set(values)) > 1 else values[:1]


@dataclass(frozen=True)
class ScoringWeights:
    """All that scoring keeps on the device."""

    proposer: Proposer
    fc: Tensor  # [hidden, taps * hidden], the plain weight
    shortlist: Shortlist
    """The softmax covers only these tokens."""


class Scorer:
    def __init__(self, load: Callable[[], ScoringWeights]) -> None:
        self.load = load
        self.projections: LRUCache[Hashable, Tensor] = LRUCache(PROJECTION_CACHE_BYTES, lambda tensor: tensor.nbytes)
        self.known: dict[tuple[str, int, int], float] = {}

    @cached_property
    def loaded(self) -> ScoringWeights:
        return self.load()

    def unload(self) -> None:
        """Free the device. The scores stay, and the drafter is loaded again when it is next needed."""
        vars(self).pop("loaded", None)
        self.projections.clear()

    def scores(self, specs: Sequence[Spec], sequences: Sequence[TracedPrompt], phases: int = 1) -> list[list[float]]:
        """For each candidate, its weighted score on each sequence. Nothing is scored twice."""
        keys = [repr(spec) for spec in specs]
        groups = defaultdict(list)  # Candidates that differ only in their inputs share a batch.
        for key, spec in zip(keys, specs, strict=True):
            groups[repr(spec.without_inputs())].append((key, spec))
        for group in groups.values():
            proposer = self.loaded.proposer.with_spec(group[0][1])
            for sequence in sequences:
                for phase in PHASES[:phases]:
                    new = [(key, spec) for key, spec in group if (key, sequence.index, phase) not in self.known]
                    found = self._score(proposer, [spec for _, spec in new], sequence, phase) if new else []
                    self.known |= {
                        (key, sequence.index, phase): score for (key, _), score in zip(new, found, strict=True)
                    }
        weights = _prompt_weights(sequences)
        return [
            [weights[s] * fmean(self.known[key, s.index, phase] for phase in PHASES[:phases]) for s in sequences]
            for key in keys
        ]

    @torch.inference_mode()
    def _score(self, proposer: Proposer, specs: list[Spec], sequence: TracedPrompt, phase: int) -> list[float]:
        tokens, spec, shortlist = sequence.tokens, specs[0], self.loaded.shortlist
        span = len(tokens) - 1 - sequence.prompt_length
        stride = max(ANCHOR_STRIDE, -(-span // MAX_ANCHORS))
        anchors = (
            torch.arange(min(phase * stride // ANCHOR_STRIDE, span - 1), span, stride, device=tokens.device)
            + sequence.prompt_length
        )
        offsets = torch.arange(min(SCORED_DRAFTS, spec.comparable_drafts), device=tokens.device)
        positions = anchors[:, None] + 1 + offsets
        columns = shortlist.column[tokens[positions.clamp(max=len(tokens) - 1)]]
        weights = ((positions < len(tokens)) & (columns >= 0)) * POSITION_DECAY**offsets
        previous = tokens[(positions - 1).clamp(max=len(tokens) - 1)][None]
        drafts = spec.drafts if spec.looks_ahead else len(offsets)
        width = max(len(shortlist.token_ids), spec.intermediate_size)
        values_each = max(len(anchors) * (spec.comparable_drafts + 1) * width, len(tokens) * spec.hidden_size * 4)
        size, scores = max(1, BATCH_VALUES // values_each), []
        for batch in (specs[start : start + size] for start in range(0, len(specs), size)):
            taps = _one_if_all_equal([each.target_layer_ids for each in batch])
            masks = _one_if_all_equal([each.mask_token_id for each in batch if isinstance(each, DrafterSpec)])
            context = proposer.context(
                torch.stack([self._mixed(sequence, ids) for ids in taps]), sequence.following[None]
            )
            states = proposer.states(previous, anchors[None], context, drafts, tokens.new_tensor(masks))
            states = states.expand(len(batch), -1, -1, -1).contiguous()
            log_probs = shortlist.proposer.logits(states).float().log_softmax(-1)
            chosen = log_probs.gather(-1, columns.clamp(min=0).expand(len(batch), -1, -1)[..., None])[..., 0]
            scores += ((chosen * weights).sum((1, 2)) / weights.sum().clamp(min=1e-9)).nan_to_num(HOPELESS).tolist()
        return scores

    def _mixed(self, sequence: TracedPrompt, ids: tuple[int, ...]) -> Tensor:
        """The mix of these layers. Where that is linear, it is a sum of one cached term for each slot."""
        if not (drafter := self.loaded.proposer.drafter).mixes_linearly:
            return torch.cat([drafter.mix(piece) for piece in sequence.pieces(ids)])
        return reduce(torch.add, (self._projection(sequence, slot, layer) for slot, layer in enumerate(ids)))

    @cachedmethod(lambda self: self.projections, key=lambda _self, sequence, slot, layer: (sequence.index, slot, layer))
    def _projection(self, sequence: TracedPrompt, slot: int, layer: int) -> Tensor:
        by_slot = self.loaded.fc.unflatten(1, (-1, len(self.loaded.fc)))
        return torch.cat([linear(piece, by_slot[:, slot]) for piece in sequence.pieces([layer])])
