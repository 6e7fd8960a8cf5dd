"""95% confidence intervals over prompts, for figures that are ratios of sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)
_SMALL_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float | None
    """Half the interval's width. None for a single prompt."""

    def text(self, spec: str = ".2f", unit: str = "") -> str:
        return f"{self.value:{spec}}{unit}" + ("" if self.margin is None else f" ± {self.margin:{spec}}")


def student_t(degrees: int) -> float:
    """The 97.5% quantile: tabled where the Cornish-Fisher series is poor."""
    series = (_Z**3 + _Z) / 4 / degrees + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96 / degrees**2
    return _SMALL_T.get(degrees, _Z + series + (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384 / degrees**3)


def mean(values: Sequence[float]) -> Estimate:
    return Estimate(fmean(values), _margin(values))


def ratio(tops: Sequence[float], bottoms: Sequence[float]) -> Estimate | None:
    """sum(tops) / sum(bottoms), one term a prompt, with its interval by the delta method."""
    if not sum(bottoms):
        return None
    value, scale = sum(tops) / sum(bottoms), fmean(bottoms)
    return Estimate(value, _margin([(top - value * bottom) / scale for top, bottom in zip(tops, bottoms, strict=True)]))


def relative_margin(tops: Sequence[Sequence[float]], bottoms: Sequence[Sequence[float]]) -> float | None:
    """The margin, as a share of its value, of a product of sums over a product of sums. Terms pair by prompt."""
    columns = [(1 / fmean(c), c) for c in tops] + [(-1 / fmean(c), c) for c in bottoms]
    return _margin([sum(weight * column[i] for weight, column in columns) for i in range(len(tops[0]))])


def percentile(values: Sequence[float], share: float) -> float:
    ordered, place = sorted(values), share * (len(values) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def _margin(values: Sequence[float]) -> float | None:
    count = len(values)
    if count < 2:
        return None
    centre = fmean(values)
    deviation = math.sqrt(sum((value - centre) ** 2 for value in values) / (count - 1))
    return student_t(count - 1) * deviation / math.sqrt(count)
