"""A draft length for each load: from the measured loads to a schedule, and whether that held when it was served."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import geometric_mean

from pydantic import BaseModel, Field

from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.summary import Summary, by_variant, on_common_prompts, summarise, timings
from dflash_core.engines.server.engine import Schedule
from dflash_core.runs.records import Acceptance, Record, Variant
from dflash_core.stats.intervals import Estimate, ratio_of_ratios
from dflash_core.stats.ranking import BY_RATIO

TOLERATED_LOSS = 0.05
"""A schedule that measures slower than this is not recommended, even if the loss may be chance."""


def unloaded(variant: Variant) -> Variant:
    """The setting that a server is started with."""
    return variant.model_copy(update={"concurrency": 1})


def _speedup(summary: Summary) -> float:
    return summary.speedup.value if summary.speedup else 0 if not summary.variant.is_baseline else 1


def best_by_load(summaries: Sequence[Summary]) -> dict[int, Summary]:
    """The fastest at each load that was timed beside plain decoding. It may be plain decoding."""
    loads = sorted({each.variant.concurrency for each in summaries if each.speedup})
    return {load: max((each for each in summaries if each.variant.concurrency == load), key=_speedup) for load in loads}


def best_fixed(summaries: Sequence[Summary]) -> Variant:
    """The one setting with the highest geometric mean of its speed-ups over all loads. It may be plain decoding."""
    speedups = defaultdict(list)
    for each in summaries:
        speedups[unloaded(each.variant)].append(_speedup(each))
    whole = {variant: own for variant, own in speedups.items() if all(own) and len(own) == len(speedups[Variant()])}
    return max(whole, key=lambda variant: geometric_mean(whole[variant]))


def proposed_schedule(summaries: Sequence[Summary], most_requests: int) -> tuple[Variant, Schedule]:
    """A server has one method. So this is for the contender that does best with its best length at each load.

    A range ends halfway to the next measured load, on a logarithmic scale.
    """
    contenders = dict.fromkeys(each.variant.contender for each in summaries if not each.variant.is_baseline)
    options = [
        best_by_load([each for each in summaries if each.variant.is_baseline or each.variant.contender == name])
        for name in contenders
    ]
    loads = list(best_by_load(summaries))
    best = max(
        (own for own in options if list(own) == loads),
        key=lambda own: geometric_mean(map(_speedup, own.values())),
        default={},
    )
    schedule: Schedule = []
    ends = [*(math.isqrt(load * higher) for load, higher in pairwise(best)), max([most_requests, *best])]
    for summary, end in zip(best.values(), ends, strict=False):
        if schedule and schedule[-1][2] == summary.variant.drafts:
            schedule[-1] = (schedule[-1][0], end, summary.variant.drafts)
        else:
            schedule.append((schedule[-1][1] + 1 if schedule else 1, end, summary.variant.drafts))
    return max(
        (unloaded(each.variant) for each in best.values()), key=lambda each: each.drafts, default=Variant()
    ), schedule


def trial_loads(schedule: Schedule, measured: Sequence[int]) -> list[int]:
    """Those that were measured, and those on both sides of each threshold."""
    return sorted({*measured, *(load for _, last, _ in schedule[:-1] for load in (last, last + 1))})


class Trial(BaseModel, frozen=True, defer_build=True):
    """A schedule that was served. Its records are the run's results, apart from those of the contenders."""

    longest: Variant
    schedule: Schedule
    fixed: Variant
    """What it must be no worse than."""
    is_done: bool = False


class ChoiceFacts(BenchFacts, frozen=True):
    trial: Trial | None = None
    commands: list[tuple[Variant, list[str]]] = Field(default=[])
    """The command that serves each setting as it was measured."""
    scheduled_command: list[str] | None = None


@dataclass(frozen=True)
class TrialLoad:
    concurrency: int
    scheduled_drafts: int
    counted_drafts: float | None
    """Drafts a step by the server's own counts. The load dips whenever a request ends, so the two can differ."""
    summary: Summary
    against_fixed: Estimate | None
    """Its speed over that of the best fixed length, on the same prompts."""

    @property
    def is_no_worse(self) -> bool:
        ratio = self.against_fixed
        if ratio is None or BY_RATIO.is_behind(ratio):
            return False
        return ratio.value >= (1 if ratio.margin is None else 1 - TOLERATED_LOSS)


def trial_figures(
    trial: Trial, scheduled: Sequence[Record], others: Sequence[Record], counted: dict[Variant, Acceptance]
) -> list[TrialLoad]:
    fixed, found = by_variant(others), []
    for variant, own in by_variant(scheduled).items():
        load = variant.concurrency
        theirs = fixed.get(trial.fixed.model_copy(update={"concurrency": load}), [])
        counts = [each.acceptance for each in own if each.acceptance] or list(filter(None, [counted.get(variant)]))
        steps = sum(each.steps for each in counts)
        found.append(
            TrialLoad(
                concurrency=load,
                scheduled_drafts=next(drafts for _, last, drafts in trial.schedule if load <= last),
                counted_drafts=sum(each.drafted for each in counts) / steps if steps else None,
                summary=summarise(own)[0],
                against_fixed=ratio_of_ratios(*map(timings, on_common_prompts(own, theirs))),
            )
        )
    return found
