"""The dimensions of the search that only a drafter with a block has: its mask token and its layers' masks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import cast

from torch import Tensor, cat

from dflash_core.calibration.dimensions import MIN_MASK_LEAD, SearchDimension, candidates_for, listed_values
from dflash_core.calibration.elimination import Candidate
from dflash_core.calibration.settings_found import MASK_FIELDS, USUAL_WINDOW, Certainty, SettingResult
from dflash_core.families.dflash.guesses import mask_token_guesses
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.stats.intervals import Estimate
from dflash_core.stats.ranking import Judge
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target

WINDOWS = tuple(2**power for power in range(3, 15))
MAX_SPECIAL_TOKENS = 64
SPREAD_TOKENS = 8
NEIGHBOUR_TOKENS = 8
EMBEDDING_ROWS_AT_ONCE = 8192


def mask_token_dimension(target: Target, start: DrafterSpec, get_embedding: Callable[[], Tensor]) -> SearchDimension:
    """Try the usual guesses, the special tokens, a spread of others, and the best token's nearest neighbours.

    The embedding is fetched through a function because it is unloaded while the target is traced.
    """
    rows, tokens = len(get_embedding()), target.tokens
    specials = dict.fromkeys([*tokens.spare()[: MAX_SPECIAL_TOKENS // 2], *tokens.roles, *tokens.added])
    listed = [guess.value for guess in mask_token_guesses(target)] + list(specials)[:MAX_SPECIAL_TOKENS]
    listed += [0, *range(rows - 1, 0, -max(1, rows // SPREAD_TOKENS)), start.mask_token_id]

    def candidates(spec: DrafterSpec) -> list[Candidate]:
        embedding = get_embedding()
        own = embedding[spec.mask_token_id].float()
        distances = cat([(part.float() - own).norm(dim=1) for part in embedding.split(EMBEDDING_ROWS_AT_ONCE)])
        nearest = distances.topk(min(NEIGHBOUR_TOKENS, rows), largest=False).indices.tolist()
        return candidates_for("mask_token_id", [token for token in (*listed, *nearest) if token < rows], spec)

    return SearchDimension("mask_token_id", candidates, min_lead=MIN_MASK_LEAD)


def embedding_scale_dimensions(target: Target, start: DrafterSpec) -> list[SearchDimension]:
    """Only where there is a doubt: the target scales its own embeddings, or the config says that the drafter does."""
    if target.embedding_scale == start.input_embedding_scale == 1:
        return []
    return [listed_values("input_embedding_scale", [1, math.sqrt(target.hidden_size)])]


def _distinct(candidates: Iterable[Candidate], longest_context: int) -> list[Candidate]:
    """One candidate for each set of masks that prompts of `longest_context` tokens can tell apart."""
    found: dict[object, Candidate] = {}
    for candidate in candidates:
        masks = cast(DrafterSpec, candidate.spec).masks
        seen = tuple((m.causal, m.window if m.window and m.window < longest_context else None) for m in masks)
        found.setdefault(seen, candidate)
    return list(found.values())


def _with_masks(spec: DrafterSpec, kinds: Sequence[str], window: int | None, is_causal: bool | None) -> DrafterSpec:
    return replace(
        spec, layer_types=tuple(kinds), sliding_window=window if SLIDING in kinds else None, is_causal=is_causal
    )


def attention_layouts(start: DrafterSpec, longest_context: int) -> SearchDimension:
    """Try whole layouts of masks, because from a wrong layout no change to a single field may improve the score."""
    depth = len(start.layer_types)
    untestable_window = next(
        w for w in (start.sliding_window or 0, USUAL_WINDOW, *WINDOWS, 2 * longest_context) if w >= longest_context
    )
    layouts = ([FULL] * depth, [SLIDING] * depth, [SLIDING] * (depth - 1) + [FULL])
    windows = [untestable_window, *(window for window in reversed(WINDOWS) if window < longest_context)]

    def candidates(spec: DrafterSpec) -> list[Candidate]:
        specs = [_with_masks(spec, kinds, w, causal) for w, causal, kinds in product(windows, (None, False), layouts)]
        if SLIDING in start.layer_types:  # Of layouts that these prompts cannot tell apart, the starting one stays.
            specs[:0] = [_with_masks(spec, start.layer_types, start.sliding_window, causal) for causal in (None, False)]
        return _distinct((Candidate(None, each) for each in (spec, *specs)), longest_context)

    return SearchDimension("attention", candidates, min_lead=MIN_MASK_LEAD)


def attention_dimensions(start: DrafterSpec, longest_context: int) -> list[SearchDimension]:
    def windows(spec: DrafterSpec) -> list[Candidate]:
        """Powers of two, and finer and finer steps around the current window. Round sizes come first."""
        now = spec.sliding_window if SLIDING in spec.layer_types else None
        sizes = {*WINDOWS, *filter(None, [start.sliding_window])}
        if now and now < longest_context:
            steps = {max(1, now >> shift) for shift in range(1, 7)}
            sizes |= {now, *(now + sign * step for step in steps for sign in (-1, 1))}
        ordered = sorted(
            (size for size in sizes if 1 < size < longest_context), key=lambda size: (-(size & -size), -size)
        )
        if now is None:
            sliding = [SLIDING] * len(spec.layer_types)
            tried = [Candidate(size, _with_masks(spec, sliding, size, bool(spec.is_causal))) for size in ordered]
            return [Candidate(None, spec), *tried]
        untestable = next(
            w
            for w in (now, start.sliding_window or 0, USUAL_WINDOW, *WINDOWS, 2 * longest_context)
            if w >= longest_context
        )
        return [Candidate(size, replace(spec, sliding_window=size)) for size in (untestable, *ordered)]

    def kinds(spec: DrafterSpec) -> list[Candidate]:
        now, window = spec.layer_types, spec.sliding_window or max(USUAL_WINDOW, longest_context)
        flipped = [(*now[:i], FULL if now[i] == SLIDING else SLIDING, *now[i + 1 :]) for i in range(len(now))]
        # The starting layout comes first, so that a tie does not bring in sliding layers that nothing has shown.
        layouts = (start.layer_types, now, *flipped)
        return _distinct(
            (Candidate(list(k), _with_masks(spec, k, window, spec.is_causal)) for k in layouts), longest_context
        )

    def causality(spec: DrafterSpec) -> list[Candidate]:
        return _distinct(candidates_for("is_causal", [spec.is_causal, None, False, True], spec), longest_context)

    return [
        SearchDimension("sliding_window", windows),
        SearchDimension("layer_types", kinds),
        SearchDimension("is_causal", causality),
    ]


def shown_masks(
    start: DrafterSpec, best: DrafterSpec, longest_context: int, lead: Callable[[DrafterSpec, DrafterSpec], Estimate]
) -> tuple[DrafterSpec, list[SettingResult]]:
    """The search's winner with the masks that are shown, and the results that replace the search's own, if any.

    `lead` is the first spec's score less the second's, on prompts that the search did not see.
    """
    unchanged = replace(best, **{name: getattr(start, name) for name in MASK_FIELDS})
    if best.masks == start.masks:
        return unchanged, []
    if not Judge(min_lead=MIN_MASK_LEAD).is_ahead(lead(best, unchanged)):
        remark = "no other masks are clearly better on the held-out prompts"
        return unchanged, _results(unchanged, start, Certainty.UNDETERMINED, remark)
    is_window_shown = any(mask.window and mask.window < longest_context for mask in best.masks)
    if is_window_shown or SLIDING in start.layer_types:
        return best, []
    plainest = _without_a_window(best)
    remark = "the prompts show which layers are causal, and this is the plainest way to say so"
    return plainest, _results(plainest, start, Certainty.RECOMMENDED, remark)


def _without_a_window(spec: DrafterSpec) -> DrafterSpec:
    """Only a sliding layer can be causal while another is not. Its window then covers every position."""
    causal = [mask.causal for mask in spec.masks]
    if len(set(causal)) == 1:
        return replace(spec, layer_types=(FULL,) * len(causal), sliding_window=None, is_causal=causal[0] or None)
    kinds = tuple(SLIDING if each else FULL for each in causal)
    return replace(spec, layer_types=kinds, sliding_window=spec.max_position_embeddings, is_causal=None)


def _results(spec: DrafterSpec, start: DrafterSpec, certainty: Certainty, remark: str) -> list[SettingResult]:
    def value(of: DrafterSpec, name: str) -> object:
        return list(of.layer_types) if name == "layer_types" else getattr(of, name)

    return [
        SettingResult(
            field=name,
            value=value(spec, name),
            certainty=certainty,
            beaten=[value(start, name)] if value(start, name) != value(spec, name) else [],
            remark=remark,
        )
        for name in MASK_FIELDS
    ]
