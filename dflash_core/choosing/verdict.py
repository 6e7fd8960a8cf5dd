"""Which of several ways of drafting to ship: each at its own best draft length, paired on the same prompts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.summary import Summary, by_variant, on_common_prompts, step_times, timings
from dflash_core.benchmark.verdict import Ranking, best_of, by_concurrency, figure_to_judge_by, lead_text, rank_settings
from dflash_core.formatting import plural
from dflash_core.runs.records import Record, Variant
from dflash_core.runs.request import Method
from dflash_core.runs.tables import estimate_text
from dflash_core.stats.intervals import ratio
from dflash_core.stats.ranking import BY_RATIO, Standing
from dflash_core.store.run_record import Status

SHIP, SHIP_NONE, INCONCLUSIVE = "Ship", "Ship none", "Inconclusive"
NO_SPEED = "Replay knows nothing of speed, so it cannot say which to ship: measure them live on your engine."


@dataclass(frozen=True)
class Choice:
    """The comparison at one number of requests at once."""

    ranking: Ranking
    """Of each contender's best setting."""
    needed_lengths: dict[Variant, float]
    """For each that has clearly lost, the acceptance length at which it would draw level, if its steps cost the same.

    It is infinite if none would do.
    """
    asked_about: str | None
    """The first drafter, which the verdict tells what it must reach."""

    @property
    def concurrency(self) -> int:
        return self.ranking.best.variant.concurrency

    @property
    def outcome(self) -> str:
        """A replay has no speed-up, so it is always inconclusive."""
        speedup = self.ranking.best.speedup
        if BY_RATIO.is_ahead(speedup) and self.ranking.is_clear:
            return SHIP
        return SHIP_NONE if BY_RATIO.is_behind(speedup) else INCONCLUSIVE

    @property
    def ship(self) -> str | None:
        """The contender that clearly beats every other, and plain decoding."""
        return self.ranking.best.variant.contender if self.outcome == SHIP else None

    @property
    def verdict(self) -> str:
        if self.ranking.by == "acceptance_length":
            return _replay_verdict(self.ranking)
        return " ".join(filter(None, [self._timed_verdict(), self._what_would_win()]))

    def _timed_verdict(self) -> str:
        best, other = self.ranking.best, self.ranking.runner_up
        figures = [f"{best.speedup.text(unit='×')} the speed of plain decoding"] if best.speedup else []
        if self.outcome == SHIP_NONE:
            return f"Ship none of these: the best, {_setting(best)}, is only {figures[0]}."
        if other:
            figures.append(f"{lead_text(other.lead)} faster than {_setting(other.entry)}")
        found = " and ".join(figures) or "of unknown speed"
        if self.outcome == SHIP:
            return f"Ship {_setting(best)}: it is {found}."
        return f"Inconclusive: {_setting(best)} is {found}, which these prompts do not settle. Use more of them."

    def _what_would_win(self) -> str | None:
        asked = next(
            (each.entry for each in self.ranking.places if each.entry.variant.contender == self.asked_about), None
        )
        if not (asked and asked.acceptance_length and (needed := self.needed_lengths.get(asked.variant))):
            return None
        if math.isinf(needed):
            return f"{_setting(asked)} would not win even if every draft were accepted."
        return (
            f"To win, {_setting(asked)} must reach an acceptance length of {needed:.2f}; it has "
            f"{asked.acceptance_length.value:.2f}."
        )


def rank_contenders(settings: list[Summary], records: Sequence[Record]) -> Ranking:
    """Each at its own best setting. All have one number of requests at once."""
    by_contender = defaultdict(list)
    for summary in _at_equal_length(settings) if figure_to_judge_by(settings) == "acceptance_length" else settings:
        by_contender[summary.variant.contender].append(summary)
    return rank_settings(list(filter(None, map(best_of, by_contender.values()))), records)


def choice_of(ranking: Ranking, records: Sequence[Record]) -> Choice:
    groups, best = by_variant(records), ranking.best
    to_beat = groups[best.variant.baseline if best.speedup and best.speedup.value < 1 else best.variant]
    lost = [p.entry for p in ranking.places if p.standing is Standing.BEATEN or BY_RATIO.is_behind(best.speedup)]
    needed = {each.variant: _needed_length(each, groups[each.variant], to_beat) for each in lost}
    drafters = (each.contender for each in groups if not each.is_baseline and Method(each.method).has_file)
    return Choice(ranking, {variant: length for variant, length in needed.items() if length}, next(drafters, None))


def _at_equal_length(summaries: list[Summary]) -> list[Summary]:
    """More drafts always accept more, so without their cost only settings of one draft length compare fairly."""
    tried = defaultdict(set)
    for summary in summaries:
        tried[summary.variant.contender].add(summary.variant.drafts)
    shared = set.intersection(*tried.values())
    return [each for each in summaries if each.variant.drafts == max(shared)] if shared else summaries


def _needed_length(summary: Summary, own: list[Record], to_beat: list[Record]) -> float | None:
    """Only the time after the first token shrinks as more drafts are accepted."""
    own, to_beat = on_common_prompts(own, to_beat)
    their_speed, stepping_s = ratio(*timings(to_beat)), sum(step_times(own)[0])
    if not (summary.acceptance_length and their_speed and their_speed.value and stepping_s):
        return None
    tokens, seconds = map(sum, timings(own))
    allowed_s = stepping_s - (seconds - tokens / their_speed.value) * summary.variant.concurrency
    needed = summary.acceptance_length.value * stepping_s / allowed_s if allowed_s > 0 else math.inf
    return needed if needed <= 1 + (summary.variant.drafts or math.inf) else math.inf


def _setting(summary: Summary) -> str:
    variant = summary.variant
    return f"{variant.contender} at {plural(variant.drafts, 'draft')}" if variant.drafts else variant.contender


def _replay_verdict(ranking: Ranking) -> str:
    found = f"{_setting(ranking.best)} has an acceptance length of {estimate_text(ranking.best.acceptance_length)}"
    if other := ranking.runner_up:
        doubt = "" if ranking.is_clear else ", which these prompts do not settle"
        found += f", {lead_text(other.lead)} more than {_setting(other.entry)}{doubt}"
    return f"{found}. {NO_SPEED}"


class ChoiceResults(Results):
    @cached_property
    def rankings(self) -> list[Ranking]:
        return [rank_contenders(settings, self.records) for settings in by_concurrency(self.summaries)]

    @cached_property
    def choices(self) -> list[Choice]:
        """Only a finished run has any: a verdict on a part of the prompts or contenders would mislead."""
        return [choice_of(each, self.records) for each in self.rankings] if self.run.status is Status.FINISHED else []

    @property
    def verdicts(self) -> list[str]:
        if len(self.choices) == 1:
            return [self.choices[0].verdict]
        return [f"{plural(each.concurrency, 'request')} at once. {each.verdict}" for each in self.choices]

    @property
    def best_contender(self) -> str | None:
        choice = next((each for each in self.choices if each.ranking is self.best_ranking), None)
        if choice is None or choice.ranking.best.speedup is None:
            return super().best_contender
        return f"{choice.outcome}: {super().best_contender or choice.ranking.best.variant.contender}"
