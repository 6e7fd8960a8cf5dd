"""The best of several ways of speculating, and whether it clearly beats the next on the same prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from dflash_core.intervals import Estimate, ratio_of_ratios
from dflash_core.measure.summary import Summary, by_variant, lengths, on_common_prompts, timings
from dflash_core.workload.records import Record

FIGURES = {"speedup": "speed-up", "tokens_per_s": "tokens/s", "acceptance_length": "acceptance length"}
"""A sweep is judged by the first of these that it measured."""


@dataclass(frozen=True)
class BestSetting:
    summary: Summary
    by: str | None
    """One of FIGURES."""
    runner_up: Summary | None
    """The second best among the settings with the same number of requests at once."""
    lead: Estimate | None
    """The best figure divided by the runner-up's, paired by prompt."""

    @property
    def is_clear(self) -> bool:
        return self.lead is not None and self.lead.low > 1


def figure_to_judge_by(summaries: Sequence[Summary]) -> str | None:
    return next((name for name in FIGURES if any(getattr(summary, name) for summary in summaries)), None)


def best_of(summaries: Sequence[Summary], records: Sequence[Record]) -> BestSetting | None:
    speculating = [summary for summary in summaries if not summary.variant.is_baseline]
    by = figure_to_judge_by(speculating)
    if by is None:
        return BestSetting(speculating[0], None, None, None) if speculating else None
    best, *others = sorted((s for s in speculating if getattr(s, by)), key=lambda summary: -getattr(summary, by).value)
    runner_up = next((other for other in others if other.variant.concurrency == best.variant.concurrency), None)
    if runner_up is None:
        return BestSetting(best, by, None, None)
    groups, columns = by_variant(records), lengths if by == "acceptance_length" else timings
    first, second = on_common_prompts(groups[best.variant], groups[runner_up.variant])
    return BestSetting(best, by, runner_up, ratio_of_ratios(columns(first), columns(second)))
