"""The figures of a run, derived from its records.

Acceptance length is 1 + accepted drafts / verify steps, and acceptance rate is accepted / drafted, both pooled over
requests. Tokens/s is new tokens over the time in which a request was open, prefill included.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from dflash_core.measure.intervals import Estimate, percentile, ratio, relative_margin
from dflash_core.measure.records import Acceptance, Record, Variant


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


def headline(summaries: Sequence[Summary]) -> Summary | None:
    """The variant that speaks for a run: the first tree if any was asked for, else the first that speculates."""
    speculating = [summary for summary in summaries if not summary.variant.is_baseline]
    return next((s for s in speculating if s.variant.tree_budget), speculating[0] if speculating else None)


def key_figures(summary: Summary | None) -> dict[str, Any]:
    """The command line's contract."""
    estimates = ("acceptance_length", "acceptance_rate", "tokens_per_s", "speedup")
    figures = {name: estimate.value if (estimate := getattr(summary, name, None)) else None for name in estimates}
    return figures | {name: getattr(summary, name, None) for name in ("baseline_tokens_per_s", "identical_outputs")}


class BusyClock:
    """Tokens over the time in which at least one request was open. Add requests in the order that they started."""

    def __init__(self) -> None:
        self.tokens, self.busy_s, self.reached_s = 0, 0.0, float("-inf")

    def add(self, record: Record) -> None:
        if record.started_s is not None and record.total_s:
            end_s = record.started_s + record.total_s
            self.tokens += record.new_tokens
            self.busy_s += max(0.0, end_s - max(record.started_s, self.reached_s))
            self.reached_s = max(self.reached_s, end_s)

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.busy_s if self.tokens else None


def _summary(
    variant: Variant, own: list[Record], plain: list[Record], compare_outputs: bool, counted: Acceptance | None
) -> Summary:
    baselines = {} if variant.is_baseline else {record.prompt: record for record in plain}
    pairs = [(record, baselines[record.prompt]) for record in own if record.prompt in baselines]
    counts = [record.acceptance for record in own if record.acceptance] or ([counted] if counted else [])
    steps, accepted = [c.steps for c in counts], [c.accepted for c in counts]
    survived = [sum(column) for column in zip_longest(*(c.survived for c in counts), fillvalue=0)]
    baseline_speed = _throughput([baseline for _, baseline in pairs])
    compared = pairs if compare_outputs else []
    return Summary(
        variant=variant,
        requests=len(own),
        new_tokens=sum(record.new_tokens for record in own),
        tokens_per_s=_throughput(own),
        baseline_tokens_per_s=baseline_speed.value if baseline_speed else None,
        speedup=_speedup(pairs),
        acceptance_length=ratio([c.steps + c.accepted for c in counts], steps),
        acceptance_rate=ratio(accepted, [c.drafted for c in counts]),
        by_position=[count / sum(steps) for count in survived] if sum(steps) else [],
        ttft=_latency([record.ttft_s for record in own]),
        per_token=_latency([record.per_token_s for record in own]),
        compared=len(compared),
        differences=[found for pair in compared if (found := _difference(*pair))],
    )


def _columns(records: Sequence[Record]) -> tuple[list[int], list[float]]:
    return [record.new_tokens for record in records], [record.total_s or 0.0 for record in records]


def _throughput(records: Sequence[Record]) -> Estimate | None:
    clock = BusyClock()
    for record in sorted(records, key=lambda record: record.started_s or 0):
        clock.add(record)
    tokens, seconds = _columns(records)
    return _scaled(clock.tokens_per_s, relative_margin([tokens], [seconds])) if clock.tokens_per_s else None


def _speedup(pairs: list[tuple[Record, Record]]) -> Estimate | None:
    """Over the prompts that both have finished."""
    fast, plain = [a for a, _ in pairs], [b for _, b in pairs]
    if not (top := _throughput(fast)) or not (bottom := _throughput(plain)):
        return None
    (fast_tokens, fast_s), (plain_tokens, plain_s) = _columns(fast), _columns(plain)
    return _scaled(top.value / bottom.value, relative_margin([fast_tokens, plain_s], [fast_s, plain_tokens]))


def _scaled(value: float, share: float | None) -> Estimate:
    return Estimate(value, None if share is None else value * share)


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
