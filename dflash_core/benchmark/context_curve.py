"""Acceptance and speed-up at each of a run's context lengths, and the length past which speculation stops paying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from dflash_core.benchmark.long_prompts import category_of
from dflash_core.benchmark.summary import Summary, by_variant, lengths, summarise
from dflash_core.runs.records import Record, Variant
from dflash_core.stats.intervals import difference_of_ratios
from dflash_core.stats.ranking import BY_DIFFERENCE, BY_RATIO


@dataclass(frozen=True)
class ContextPoint:
    context_length: int
    """As it was asked for."""
    summary: Summary
    records: list[Record]

    @property
    def prompt_tokens(self) -> int:
        """The mean of what the engine counted."""
        return round(sum(record.prompt_tokens for record in self.records) / len(self.records))


def context_curves(context_lengths: Sequence[int], records: Sequence[Record]) -> dict[Variant, list[ContextPoint]]:
    """For each way of speculating, its points from the shortest context up."""
    curves: dict[Variant, list[ContextPoint]] = {}
    for length in sorted(context_lengths):
        own = [record for record in records if record.category == category_of(length)]
        groups = by_variant(own)
        for summary in summarise(own, compare_outputs=False):
            if not summary.variant.is_baseline:
                curves.setdefault(summary.variant, []).append(ContextPoint(length, summary, groups[summary.variant]))
    return curves


def context_verdicts(curve: Sequence[ContextPoint], count: int, window: int | None) -> Iterator[str]:
    """`count` is how many lengths the run has."""
    if not curve:
        return
    if not any(point.summary.acceptance_length for point in curve):
        yield "This server gives no acceptance with each request, so acceptance by context is unknown."
    elif len(curve) > 1:
        yield _acceptance(curve[0], curve[-1], count, window)
    yield _payoff(curve)


def _acceptance(first: ContextPoint, last: ContextPoint, count: int, window: int | None) -> str:
    """The lengths take turns in the prompts, so those with one ending have one quotient."""
    short, long = ({each.prompt // count: each for each in point.records if each.acceptance} for point in (first, last))
    shared = short.keys() & long.keys()
    change = difference_of_ratios(*(lengths([side[ending] for ending in shared]) for side in (long, short)))
    if change is None or not (first.summary.acceptance_length and last.summary.acceptance_length):
        return "Too few prompts have finished to compare the lengths."
    outcome = "which these prompts cannot tell from no change"
    if BY_DIFFERENCE.is_behind(change) or BY_DIFFERENCE.is_ahead(change):
        outcome = "a clear fall" if change.value < 0 else "a clear rise"
    is_crossed = window and first.prompt_tokens < window < last.prompt_tokens
    return (
        f"Acceptance length is {first.summary.acceptance_length.value:.2f} at {first.context_length:,} tokens and "
        f"{last.summary.acceptance_length.value:.2f} at {last.context_length:,}. With the same endings that is "
        f"{change.text('+.2f')}, {outcome}."
    ) + (f" The drafter's window of {window:,} lies between them." if is_crossed else "")


def pays_up_to(curve: Sequence[ContextPoint]) -> int | None:
    """The longest length that clearly pays, if a longer one was measured and the longest clearly does not."""
    paying = [point.context_length for point in curve if BY_RATIO.is_ahead(point.summary.speedup)]
    return max(paying) if paying and BY_RATIO.is_behind(curve[-1].summary.speedup) else None


def _payoff(curve: Sequence[ContextPoint]) -> str:
    if not any(point.summary.speedup for point in curve):
        return "No speed-up was measured, so the length at which speculation stops paying is unknown."
    losing = list(takewhile(lambda point: BY_RATIO.is_behind(point.summary.speedup), reversed(curve)))
    paying = [point for point in curve if BY_RATIO.is_ahead(point.summary.speedup)]
    if len(losing) == len(curve):
        return f"Speculation pays at none of these lengths: even {_at(curve[0])}."
    if losing and paying:
        return f"Speculation stops paying past {pays_up_to(curve):,} tokens: {_at(paying[-1])}, and {_at(losing[-1])}."
    if losing:
        return f"Speculation loses from {losing[-1].context_length:,} tokens on, and is not shown to pay below that."
    if paying and paying[-1] is curve[-1]:
        return f"Speculation still pays at the longest context: {_at(curve[-1])}."
    below = f"It pays up to {paying[-1].context_length:,} tokens. " if paying else ""
    return f"Where speculation stops paying is inconclusive: {_at(curve[-1])}. {below}Use more prompts for each length."


def _at(point: ContextPoint) -> str:
    speedup = point.summary.speedup
    return f"at {point.context_length:,} tokens its speed-up is {speedup.text(unit='×') if speedup else 'unknown'}"
