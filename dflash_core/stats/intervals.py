"""95% confidence intervals over prompts, for figures that are ratios of sums."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

MIN_TERMS = 5
"""With fewer terms, a ratio's interval covers the true value too rarely to be called 95%."""

Column = Sequence[float]
"""One term for each prompt, or for each group of requests that were open together."""


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float | None
    """Half the interval's width. None where no interval would hold."""

    def text(self, spec: str = ".2f", unit: str = "") -> str:
        return f"{self.value:{spec}}{unit}" + ("" if self.margin is None else f" ± {self.margin:{spec.lstrip('+')}}")

    @property
    def low(self) -> float:
        return -math.inf if self.margin is None else self.value - self.margin

    @property
    def high(self) -> float:
        return math.inf if self.margin is None else self.value + self.margin

    def within(self, least: float, most: float = math.inf) -> "Estimate":
        """Drop the interval if it extends outside the figure's possible range, because the approximation has failed."""
        return self if least <= self.low and self.high <= most else Estimate(self.value, None)


@cache
def student_t(degrees: int) -> float:
    """The 97.5% quantile."""
    return float(stdtrit(degrees, 0.975))


def mean(values: Sequence[float]) -> Estimate:
    return Estimate(fmean(values), student_t(len(values) - 1) * _standard_error(values) if len(values) > 1 else None)


def of_sums(figure: Callable[..., float], *columns: Column) -> Estimate | None:
    """A figure of the columns' sums, with its interval by the jackknife. None where it would divide by zero.

    Term i of every column must belong to the same prompt. What the prompts share then cancels: the figure is paired.
    """
    sums, count = [math.fsum(column) for column in columns], len(columns[0])
    try:
        value = figure(*sums)
    except ZeroDivisionError:
        return None
    with suppress(ZeroDivisionError):
        if count >= MIN_TERMS:
            without = [figure(*map(operator.sub, sums, terms)) for terms in zip(*columns, strict=True)]
            # One degree of freedom fewer than a mean's makes up for a ratio's skew: 93% at five terms, not 91%.
            return Estimate(value, student_t(count - 2) * (count - 1) * _standard_error(without))
    return Estimate(value, None)


def ratio(tops: Column, bottoms: Column) -> Estimate | None:
    return of_sums(operator.truediv, tops, bottoms)


def acceptance_length(tokens: Column, steps: Column, drafts: int) -> Estimate | None:
    """With the same interval wherever it is shown. `drafts` is a step's most, or 0 if that is unknown."""
    found = ratio(tokens, steps)
    return found and found.within(1, 1 + (drafts or math.inf))


def ratio_of_ratios(first: tuple[Column, Column], second: tuple[Column, Column]) -> Estimate | None:
    """Each argument is a column of numerators and one of denominators, for the same prompts."""
    return of_sums(lambda a, b, c, d: (a / b) / (c / d), *first, *second)


def difference_of_ratios(first: tuple[Column, Column], second: tuple[Column, Column]) -> Estimate | None:
    return of_sums(lambda a, b, c, d: a / b - c / d, *first, *second)


def percentile(values: Sequence[float], share: float) -> float:
    return float(np.quantile(values, share))


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))
