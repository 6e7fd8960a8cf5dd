"""The best of several ways of drafting, and which others these prompts cannot tell from it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from dflash_core.benchmark.summary import Summary, by_variant, lengths, on_common_prompts, timings
from dflash_core.runs.records import Record
from dflash_core.stats.intervals import Estimate, ratio_of_ratios
from dflash_core.stats.ranking import BY_RATIO, Place, Standing

FIGURES = {"speedup": "speed-up", "tokens_per_s": "tokens/s", "acceptance_length": "acceptance length"}
"""Settings are judged by the first of these that was measured."""


@dataclass(frozen=True)
class Ranking:
    """Settings with one number of requests at once."""

    by: str | None
    """One of FIGURES, or None if none was measured."""
    places: list[Place[Summary]]
    """Best first. A lead is the best's figure divided by the other's."""

    @property
    def best(self) -> Summary:
        return self.places[0].entry

    @property
    def runner_up(self) -> Place[Summary] | None:
        """The first that is not beaten, or else the second."""
        return min(self.places[1:], key=lambda place: place.standing is Standing.BEATEN, default=None)

    @property
    def is_clear(self) -> bool:
        return all(place.standing is Standing.BEATEN for place in self.places[1:])


def figure_to_judge_by(summaries: Sequence[Summary]) -> str | None:
    return next((name for name in FIGURES if any(getattr(summary, name) for summary in summaries)), None)


def _figure(by: str | None, summary: Summary) -> float:
    estimate = getattr(summary, by) if by else None
    return estimate.value if estimate else -math.inf


def best_of(summaries: Sequence[Summary]) -> Summary | None:
    """The one that `rank_settings` puts first. These may differ in their requests at once."""
    return max(summaries, key=partial(_figure, figure_to_judge_by(summaries)), default=None)


def by_concurrency(summaries: Sequence[Summary]) -> list[list[Summary]]:
    """The settings that speculate, grouped by their number of requests at once."""
    groups = defaultdict(list)
    for summary in summaries:
        if not summary.variant.is_baseline:
            groups[summary.variant.concurrency].append(summary)
    return list(groups.values())


def rank_settings(summaries: Sequence[Summary], records: Sequence[Record]) -> Ranking:
    by, groups = figure_to_judge_by(summaries), by_variant(records)
    columns = lengths if by == "acceptance_length" else timings

    def lead_of(first: Summary, second: Summary) -> Estimate | None:
        return ratio_of_ratios(*map(columns, on_common_prompts(groups[first.variant], groups[second.variant])))

    return Ranking(by, BY_RATIO.rank(summaries, partial(_figure, by), lead_of))


def lead_text(ratio: Estimate | None) -> str:
    return Estimate(ratio.value - 1, ratio.margin).text(".1%") if ratio else "an unknown share"


def sweep_verdicts(rankings: Sequence[Ranking]) -> Iterator[str]:
    """The best setting overall, and for each number of requests at once."""
    winners = [ranking.best for ranking in rankings]
    if len(winners) > 1 and (by := figure_to_judge_by(winners)) and (overall := best_of(winners)):
        yield f"Best by {FIGURES[by]}: {overall.variant.label}."
    for ranking in rankings:
        if ranking.by and (other := ranking.runner_up):
            outcome = "clear" if ranking.is_clear else "inconclusive: use more prompts"
            lead = f"it leads {other.entry.variant.label} by {lead_text(other.lead)}, which is {outcome}"
            yield f"{_winner(ranking.best, ranking.by)} On the same prompts {lead}."


def _winner(summary: Summary, by: str) -> str:
    value = _figure(by, summary)
    if by == "acceptance_length":
        return (
            f"Best: {summary.variant.label}, at an acceptance length of {value:.2f}. Replay ignores the cost of "
            "verifying, which grows with the drafts and the tree: confirm such a choice on your engine."
        )
    speed = f"{value:.2f}× plain decoding" if by == "speedup" else f"{value:,.1f} tokens/s"
    even = f" It breaks even at an acceptance length of {summary.break_even:.2f}." if summary.break_even else ""
    return f"Fastest: {summary.variant.label}, at {speed}.{even}"
