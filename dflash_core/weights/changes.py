"""How far a tensor has moved from the same tensor of another checkpoint."""

import math
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.quantised import Weight
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import as_numbers, stored_pieces
from dflash_core.families.kind import kind_of
from dflash_core.families.registry import family_of
from dflash_core.weights.statistics import COUNTED_AT_ONCE


class Change(BaseModel, frozen=True):
    relative_change: float | None = None
    """The norm of the difference, over the norm of the other checkpoint's tensor. None where that is not a number."""
    is_unchanged: bool | None = None
    """None where they could not be compared."""
    non_finite_in_other: int = 0
    """How many of the other checkpoint's values are NaN or infinite."""


def change(own: tuple[Checkpoint, Path, TensorInfo], other: tuple[Checkpoint, Path, TensorInfo]) -> Change:
    """Each is a checkpoint, its folder and its tensor. The two have as many values."""
    moved = size = 0.0
    is_unchanged, non_finite = True, 0
    with np.errstate(all="ignore"):
        for ours, theirs in zip(
            stored_pieces(*own, COUNTED_AT_ONCE), stored_pieces(*other, COUNTED_AT_ONCE), strict=True
        ):
            before = as_numbers(theirs, other[2]).astype(np.float64)
            size += (squares := float(before @ before))
            if not math.isfinite(squares):
                non_finite += int(np.count_nonzero(~np.isfinite(before)))
            if ours != theirs or own[2].dtype != other[2].dtype:
                difference = (after := as_numbers(ours, own[2])) - before
                moved += float(difference @ difference)
                is_unchanged = is_unchanged and np.array_equal(after, before, equal_nan=True)
    relative = 0.0 if is_unchanged else math.sqrt(moved / size) if size else math.inf
    known = relative if math.isfinite(relative) and (is_unchanged or not non_finite) else None
    return Change(relative_change=known, is_unchanged=is_unchanged, non_finite_in_other=non_finite)


def counterparts(own: Checkpoint, other: Checkpoint) -> dict[str, TensorInfo]:
    """By stored name, the other checkpoint's tensor, for those whose stored values mean the same in both."""
    theirs = {_plain_name(other, weight.name): weight for weight in other.weights}
    found = {}
    for weight in own.weights:
        match = theirs.get(name := _plain_name(own, weight.name))
        if match and match.stored.shape == weight.stored.shape and not (_is_scaled(weight) or _is_scaled(match)):
            found[weight.stored.name] = match.stored
        if own.is_gguf != other.is_gguf and _differs_by_format(own, name):
            found.pop(weight.stored.name, None)
    return found


def _plain_name(checkpoint: Checkpoint, name: str) -> str:
    kind = _kind(checkpoint)
    return family_of(kind).plain_name(name) if kind.has_config else re.sub(r"^(model\.|language_model\.)+", "", name)


_kind = lru_cache(2)(kind_of)


def _is_scaled(weight: Weight) -> bool:
    """Its scales are in other tensors. A GGUF's blocks hold their own."""
    return bool(weight.quantisation) and not weight.stored.block_bits


def _differs_by_format(checkpoint: Checkpoint, name: str) -> bool:
    """GGUF holds d2t as ids, reorders some rows, and rewrites several of a target's tensors."""
    if (kind := _kind(checkpoint)).has_config:
        return name == "d2t" or family_of(kind).gguf.pairs_neighbours(name)
    return not re.search(r"mlp\.|[vo]_proj|embed_tokens|lm_head", name)
