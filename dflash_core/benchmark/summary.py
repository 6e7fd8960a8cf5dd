"""The figures of a run, derived from its records.

Acceptance length is 1 + accepted drafts / verify steps, and acceptance rate is accepted / drafted, both pooled over
requests. Tokens/s is the requests at once times new tokens over the requests' own times, prefill included: by Little's
law, what a server gives while that many are always open.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from dflash_core.runs.records import Acceptance, KeyFigures, Record, Variant
from dflash_core.stats.intervals import Column, Estimate, acceptance_length, mean, percentile, ratio, ratio_of_ratios


@dataclass(frozen=True)
class Latency:
    p50_s: float
    p95_s: float


@dataclass(frozen=True)
class Difference:
    prompt: int
    position: int
    unit: str
    """`token`, or `character` where a server gives no token ids."""


@dataclass(frozen=True)
class Summary:
    """A figure is None where it was not measured."""

    variant: Variant
    requests: int
    new_tokens: int
    tokens_per_s: Estimate | None
    baseline_tokens_per_s: float | None
    speedup: Estimate | None
    acceptance_length: Estimate | None
    acceptance_rate: Estimate | None
    by_position: list[float]
    """For each draft position, the share of steps that accepted it."""
    ttft: Latency | None
    per_token: Latency | None
    compared: int
    differences: list[Difference]
    draft_s: Estimate | None = None
    """What the drafter alone takes for one step."""
    step_cost: Estimate | None = None
    """A whole step's time, drafting and verifying, as a multiple of a plain step's."""

    @property
    def identical_outputs(self) -> bool | None:
        return not self.differences if self.compared else None

    @property
    def break_even(self) -> float | None:
        """The acceptance length at which this would just match plain decoding, at the same cost a step."""
        return self.acceptance_length.value / self.speedup.value if self.acceptance_length and self.speedup else None


def by_variant(records: Iterable[Record]) -> dict[Variant, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.variant].append(record)
    return dict(groups)


def summarise(
    records: Iterable[Record], compare_outputs: bool = True, counted: Mapping[Variant, Acceptance] | None = None
) -> list[Summary]:
    """One summary a variant. `counted` is acceptance that a server gave only for a whole pass."""
    groups = by_variant(records)
    return [
        _summary(variant, own, groups.get(variant.baseline, []), compare_outputs, (counted or {}).get(variant))
        for variant, own in groups.items()
    ]


def by_category(records: Sequence[Record]) -> dict[str, list[Summary]]:
    categories = dict.fromkeys(record.category for record in records)
    return {name: summarise((r for r in records if r.category == name), compare_outputs=False) for name in categories}


def key_figures(summary: Summary | None) -> KeyFigures:
    values = {name: getattr(summary, name, None) for name in KeyFigures.model_fields}
    return KeyFigures.model_validate({n: v.value if isinstance(v, Estimate) else v for n, v in values.items()})


def _summary(
    variant: Variant, own: list[Record], plain: list[Record], compare_outputs: bool, counted: Acceptance | None
) -> Summary:
    fast, slow = on_common_prompts(own, [] if variant.is_baseline else plain)
    counts = [record.acceptance for record in own if record.acceptance] or ([counted] if counted else [])
    steps, accepted = [c.steps for c in counts], [c.accepted for c in counts]
    # llama.cpp gives totals with each request, and positions only in its counters.
    placed = [counted] if counted and not any(c.survived for c in counts) else counts
    survived = [sum(column) for column in zip_longest(*(c.survived for c in placed), fillvalue=0)]
    placed_steps = sum(c.steps for c in placed)
    baseline_speed = ratio(*timings(slow))
    compared = list(zip(fast, slow, strict=True)) if compare_outputs else []
    return Summary(
        variant=variant,
        requests=len(own),
        new_tokens=sum(record.new_tokens for record in own),
        tokens_per_s=_bounded(ratio(*timings(own)), 0),
        baseline_tokens_per_s=baseline_speed.value if baseline_speed else None,
        speedup=_bounded(ratio_of_ratios(timings(fast), timings(slow)), 0),
        acceptance_length=acceptance_length([c.steps + c.accepted for c in counts], steps, len(survived)),
        acceptance_rate=_bounded(ratio(accepted, [c.drafted for c in counts]), 0, 1),
        by_position=[count / placed_steps for count in survived] if placed_steps else [],
        ttft=_latency([record.ttft_s for record in own]),
        per_token=_latency([record.per_token_s for record in own]),
        draft_s=_bounded(mean(draft_times), 0) if (draft_times := [r.draft_s for r in own if r.draft_s]) else None,
        step_cost=_bounded(ratio_of_ratios(step_times(fast), step_times(slow)), 0)
        if all(r.acceptance for r in fast)
        else None,
        compared=len(compared),
        differences=[found for pair in compared if (found := _difference(*pair))],
    )


def timings(records: Sequence[Record]) -> tuple[Column, Column]:
    """Columns of tokens and seconds. Requests that ran together are not independent, so they form one term."""
    groups, size = _open_together(records), records[0].variant.concurrency if records else 1
    return (
        [sum(record.new_tokens for record in group) for group in groups],
        [sum(record.total_s or 0.0 for record in group) / size for group in groups],
    )


def step_times(records: Sequence[Record]) -> tuple[Column, Column]:
    """Columns of the seconds after the first token, and of the steps in them."""
    groups = _open_together(records)
    return (
        [sum((record.per_token_s or 0.0) * (record.new_tokens - 1) for record in group) for group in groups],
        [sum(r.acceptance.steps if r.acceptance else r.new_tokens - 1 for r in group) for group in groups],
    )


def _open_together(records: Sequence[Record]) -> list[list[Record]]:
    ordered = sorted(records, key=lambda record: record.prompt)
    count = max(1, len(ordered) // (ordered[0].variant.concurrency if ordered else 1))
    return [ordered[i * len(ordered) // count : (i + 1) * len(ordered) // count] for i in range(count)]


def lengths(records: Sequence[Record]) -> tuple[Column, Column]:
    """Columns of the tokens that verify steps gave, and of those steps. Their ratio is acceptance length."""
    counts = [r.acceptance for r in sorted(records, key=lambda record: record.prompt) if r.acceptance]
    return [count.steps + count.accepted for count in counts], [count.steps for count in counts]


def on_common_prompts(first: Sequence[Record], second: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    ours, theirs = ({record.prompt: record for record in records} for records in (first, second))
    common = sorted(ours.keys() & theirs.keys())
    return [ours[prompt] for prompt in common], [theirs[prompt] for prompt in common]


def _bounded(estimate: Estimate | None, least: float, most: float = math.inf) -> Estimate | None:
    return estimate and estimate.within(least, most)


def _latency(times: list[float | None]) -> Latency | None:
    known = [time for time in times if time is not None]
    return Latency(percentile(known, 0.5), percentile(known, 0.95)) if known else None


def _difference(record: Record, baseline: Record) -> Difference | None:
    ours: Sequence[Any] = record.text
    theirs: Sequence[Any] = baseline.text
    unit = "character"
    if record.token_ids is not None and baseline.token_ids is not None:
        ours, theirs, unit = record.token_ids, baseline.token_ids, "token"
    if ours == theirs:
        return None
    return Difference(record.prompt, next(i for i, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b), unit)
