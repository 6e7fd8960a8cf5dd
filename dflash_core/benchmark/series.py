"""A run's figures as they stood after each request, thinned to what a chart can show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dflash_core.benchmark.summary import by_variant
from dflash_core.runs.records import Record, Variant

MAX_POINTS = 200
Item = TypeVar("Item")


@dataclass(frozen=True)
class Point:
    requests: int
    tokens_per_s: float | None
    speedup: float | None
    acceptance_length: float | None


class _Speed:
    def __init__(self) -> None:
        self.tokens, self.seconds = 0, 0.0

    def add(self, record: Record) -> None:
        self.tokens += record.new_tokens
        self.seconds += (record.total_s or 0.0) / record.variant.concurrency

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.seconds if self.seconds else None


def thinned(items: Sequence[Item]) -> list[Item]:
    """About MAX_POINTS evenly spaced items, always including the last."""
    return list(items[::-1][:: max(1, -(-len(items) // MAX_POINTS))][::-1])


def running_figures(records: Sequence[Record]) -> dict[Variant, list[Point]]:
    groups = {variant: sorted(own, key=lambda record: record.prompt) for variant, own in by_variant(records).items()}
    return {
        variant: thinned(_points(own, [] if variant.is_baseline else groups.get(variant.baseline, [])))
        for variant, own in groups.items()
    }


def _points(own: list[Record], plain: list[Record]) -> list[Point]:
    baselines = {record.prompt: record for record in plain}
    clock, paired, baseline = _Speed(), _Speed(), _Speed()
    steps = accepted = 0
    points = []
    for count, record in enumerate(own, start=1):
        clock.add(record)
        speedup = None
        if record.prompt in baselines:
            paired.add(record)
            baseline.add(baselines[record.prompt])
            speedup = (
                paired.tokens_per_s / baseline.tokens_per_s if paired.tokens_per_s and baseline.tokens_per_s else None
            )
        if record.acceptance:
            steps, accepted = steps + record.acceptance.steps, accepted + record.acceptance.accepted
        points.append(Point(count, clock.tokens_per_s, speedup, 1 + accepted / steps if steps else None))
    return points


def by_context_length(records: Sequence[Record]) -> dict[int, float]:
    """Acceptance length by the context at each step, in bins that double. The key is a bin's upper end."""
    bins: dict[int, list[int]] = {}
    for record in records:
        for end, accepted in binned_steps(record):
            bins.setdefault(end, []).append(accepted)
    return {end: 1 + sum(counts) / len(counts) for end, counts in sorted(bins.items())}


def binned_steps(record: Record) -> Iterator[tuple[int, int]]:
    """For each verify step, the upper end of its context's bin, and the drafts that it accepted."""
    context = record.prompt_tokens + 1
    for accepted in (record.acceptance.by_step if record.acceptance else None) or ():
        yield max(64, 1 << (context - 1).bit_length()), accepted
        context += accepted + 1
