"""One tensor's values, summed up in one pass."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import as_numbers, stored_pieces

BINS = 16
COUNTED_AT_ONCE = 2**18
"""So many values stay in the processor's cache while they are counted."""
PATTERNS = 2**16


class Statistics(BaseModel, frozen=True):
    """Of the values as they are stored. All but `non_finite` are of the finite ones, and None if there are none."""

    non_finite: int
    rms: float | None = None
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    zero_share: float | None = None
    kurtosis: float | None = None
    """About zero: 3 for normal noise, and 1.8 for uniform noise."""
    histogram: list[int] = []
    """Counts in equal bins from `min` to `max`."""

    @property
    def largest(self) -> float:
        return max(-(self.min or 0.0), self.max or 0.0)


def statistics(checkpoint: Checkpoint, folder: Path, tensor: TensorInfo, advance: Callable[[int], None]) -> Statistics:
    """`advance` is told the bytes of each piece. Raises InputError for a type that cannot be read."""
    is_counted = tensor.dtype in ("BF16", "F16") and tensor.elements >= PATTERNS
    sums, counts = _Sums(), np.zeros(PATTERNS, np.int64)
    with np.errstate(all="ignore"):
        for piece in stored_pieces(checkpoint, folder, tensor, COUNTED_AT_ONCE):
            if is_counted:  # How often each bit pattern occurs says everything, and no value need be converted.
                counts += np.bincount(np.frombuffer(piece, "<u2"), minlength=PATTERNS)
            else:
                values = as_numbers(piece, tensor)
                sums.add(values.astype(np.float64))
                counts += np.bincount(values.astype(np.float32).view(np.uint32) >> 16, minlength=PATTERNS)
            advance(len(piece))
        occurring = np.flatnonzero(counts)
        values = _pattern_values(tensor.dtype if is_counted else "BF16")[occurring]
        if is_counted:
            sums.add(values, counts[occurring])
        if tensor.elements <= COUNTED_AT_ONCE and tensor.elements and not is_counted:
            return sums.statistics(as_numbers(piece, tensor).astype(np.float64), None)
        return sums.statistics(values, counts[occurring])


@cache
def _pattern_values(dtype: str) -> NDArray[np.float64]:
    return as_numbers(np.arange(PATTERNS, dtype="<u2").tobytes(), TensorInfo("", dtype, ())).astype(np.float64)


class _Sums:
    def __init__(self) -> None:
        self.count = self.non_finite = self.zeros = 0
        self.total = self.squares = self.fourths = 0.0
        self.least, self.most = math.inf, -math.inf

    def add(self, values: NDArray[np.float64], counts: NDArray[np.int64] | None = None) -> None:
        """`counts` says how often each value occurs, if not once."""
        weights, is_finite = np.ones(len(values)) if counts is None else counts, np.isfinite(values)
        if not is_finite.all():
            self.non_finite += int(weights[~is_finite].sum())
            values, weights = values[is_finite], weights[is_finite]
        if len(values):
            squares = values * values
            self.count += int(weights.sum())
            self.zeros += int(weights[values == 0].sum())
            self.total += float(values @ weights)
            self.squares += float(squares @ weights)
            self.fourths += float((squares * squares) @ weights)
            self.least, self.most = min(self.least, float(values.min())), max(self.most, float(values.max()))

    def statistics(self, values: NDArray[np.float64], counts: NDArray[np.int64] | None) -> Statistics:
        """The histogram is of these values. A large tensor of a wider type has them cut to bfloat16."""
        if not self.count:
            return Statistics(non_finite=self.non_finite)
        is_finite, power = np.isfinite(values), self.squares / self.count
        places = np.nan_to_num((values[is_finite] - self.least) / (self.most - self.least) * BINS).clip(0, BINS - 1)
        histogram = np.bincount(places.astype(int), None if counts is None else counts[is_finite], BINS)
        return Statistics(
            non_finite=self.non_finite,
            rms=math.sqrt(power),
            mean=self.total / self.count,
            min=self.least,
            max=self.most,
            zero_share=self.zeros / self.count,
            kurtosis=self.fourths / self.count / power / power if power else None,
            histogram=histogram.astype(int).tolist(),
        )
