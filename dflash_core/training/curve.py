"""What a training run's scores say: its health, its best step, its trend, and how it stands against a reference."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dflash_core.formatting import join_truncated, plural
from dflash_core.stats.intervals import MIN_TERMS, Estimate, acceptance_length, difference_of_ratios, mean
from dflash_core.stats.ranking import BY_DIFFERENCE, Place, Standing
from dflash_core.training.records import Score, StepRow, StepStatus

PLATEAU_GAIN = 0.05
"""The recent steps are a plateau if they are shown to gain less than this share of acceptance length."""
FEWEST_FOR_A_PLATEAU = 3
Trend = Literal["rising", "plateau", "falling", "inconclusive"]


def length_of(score: Score) -> Estimate | None:
    return acceptance_length(*score.lengths, len(score.by_position))


def likelihood_of(score: Score) -> Estimate | None:
    return mean(score.likelihoods) if score.likelihoods else None


def length_gap(score: Score, other: Score) -> Estimate | None:
    return difference_of_ratios(score.lengths, other.lengths)


def likelihood_gap(score: Score, other: Score) -> Estimate | None:
    if not score.likelihoods or not other.likelihoods:
        return None
    gap = mean([own - theirs for own, theirs in zip(score.likelihoods, other.likelihoods, strict=True)])
    return gap if len(score.likelihoods) >= MIN_TERMS else Estimate(gap.value, None)


def category_lengths_of(score: Score, categories: Sequence[str]) -> dict[str, Estimate]:
    """Worst first. `categories` are the prompts'."""
    places = defaultdict(list)
    for place, name in enumerate(categories):
        places[name].append(place)
    columns = {name: [[column[i] for i in own] for column in score.lengths] for name, own in places.items()}
    found = {
        name: acceptance_length(tokens, steps, len(score.by_position)) for name, (tokens, steps) in columns.items()
    }
    return dict(sorted(((name, each) for name, each in found.items() if each), key=lambda item: item[1].value))


def best_row(rows: Sequence[StepRow], kept_digest: str | None) -> StepRow | None:
    """Among those that are still there, or of which a copy was kept. Of equals, the earliest."""
    at_hand = (row for row in rows if row.is_present or (kept_digest and row.digest == kept_digest))
    lengths = [(row, sum(row.score.tokens) / steps) for row in at_hand if row.score and (steps := sum(row.score.steps))]
    return max(lengths, key=lambda item: item[1])[0] if lengths else None


@dataclass(frozen=True, eq=False)
class Scored:
    row: StepRow
    score: Score
    length: Estimate


@dataclass(frozen=True, eq=False)
class TrainingCurve:
    rows: list[StepRow]
    """In order of step."""
    categories: list[str]
    """Each prompt's."""
    reference_name: str | None = None
    reference: Score | None = None
    kept_digest: str | None = None

    @cached_property
    def scored(self) -> list[Scored]:
        return [Scored(row, row.score, length) for row in self.rows if row.score and (length := length_of(row.score))]

    @cached_property
    def best(self) -> Scored | None:
        row = best_row(self.rows, self.kept_digest)
        return next((each for each in self.scored if each.row is row), None)

    @cached_property
    def lost_peak(self) -> Scored | None:
        """The highest of all, if it is gone and higher than the best that is left."""
        peak = max(self.scored, key=lambda each: each.length.value, default=None)
        return peak if peak and (not self.best or peak.length.value > self.best.length.value) else None

    @property
    def is_emptied(self) -> bool:
        """Nothing that was scored is left, so the curve may be of a run that has ended."""
        return bool(self.scored) and not any(each.row.is_present for each in self.scored)

    @cached_property
    def places(self) -> list[Place[Scored]]:
        """Best first. A lead is the best's acceptance length less the other's."""
        if self.best is None:
            return []
        return BY_DIFFERENCE.rank(
            self.scored, lambda each: each.length.value, lambda a, b: length_gap(a.score, b.score), self.best
        )

    @cached_property
    def gaps(self) -> dict[object, Estimate]:
        """By a row's identity, its acceptance length less the best's, paired by prompt."""
        return {
            each.entry.row.identity: Estimate(0 - each.lead.value, each.lead.margin)
            for each in self.places
            if each.lead
        }

    @cached_property
    def tied(self) -> list[Scored]:
        """Those that these prompts cannot tell from the best, in order of step."""
        tied = {each.entry for each in self.places if each.standing is Standing.TIED}
        return [each for each in self.scored if each in tied]

    @cached_property
    def against_reference(self) -> Estimate | None:
        """The best's acceptance length less the reference's, paired by prompt."""
        return length_gap(self.best.score, self.reference) if self.best and self.reference else None

    @cached_property
    def trend(self) -> tuple[Trend, str]:
        """A fall is from the peak to the latest. A rise or a plateau is over the last third of the checkpoints."""
        scored = [each for each in self.scored if each.row.step is not None] or self.scored
        if self.is_emptied:
            return "inconclusive", ""
        if len(scored) < 2:
            return "inconclusive", "A trend needs two scored checkpoints."
        latest, peak = scored[-1], max(scored, key=lambda each: each.length.value)
        drop, loss = length_gap(latest.score, peak.score), likelihood_gap(latest.score, peak.score)
        # The highest of many noisy figures is too high, so the steadier log-likelihood must not speak against a fall.
        may_be_noise = drop and loss and loss.value > 0 and drop.high > -PLATEAU_GAIN * peak.length.value
        if BY_DIFFERENCE.is_behind(drop) and not may_be_noise:
            return "falling", f"It is falling: {_signed(drop)} from {peak.row.title} to {latest.row.title}."
        recent = scored[-max(FEWEST_FOR_A_PLATEAU, math.ceil(len(scored) / 3)) :]
        gain, learned = length_gap(latest.score, recent[0].score), likelihood_gap(latest.score, recent[0].score)
        since = f"{_signed(gain)} from {recent[0].row.title} to {latest.row.title}"
        if BY_DIFFERENCE.is_ahead(gain):
            return "rising", f"It is still rising: {since}."
        hint = " The log-likelihood still rises." if BY_DIFFERENCE.is_ahead(learned) else ""
        if gain and gain.high < PLATEAU_GAIN * latest.length.value and len(recent) >= FEWEST_FOR_A_PLATEAU:
            return "plateau", f"It has reached a plateau: {since}.{hint}"
        return "inconclusive", f"These prompts do not settle the trend: {since}.{hint}"

    @cached_property
    def health(self) -> tuple[bool | None, str]:
        """None if no checkpoint could be judged. A half-written one says nothing about training."""
        broken = [row for row in self.rows if row.status is StepStatus.BROKEN]
        if broken:
            titles = join_truncated([row.title for row in broken])
            return False, f"Not healthy: {plural(len(broken), 'broken checkpoint')} ({titles}). {broken[-1].reason}"
        if not self.scored:
            return None, "No checkpoint has been scored yet."
        if self.is_emptied:
            return None, "No verdict: every checkpoint that was scored has been deleted or overwritten."
        if warnings := self.scored[-1].row.warnings:
            return False, f"Check {self.scored[-1].row.title}. {' '.join(warnings)}"
        if self.trend[0] == "falling":
            return False, "Not healthy: the weights are sound, but acceptance length has fallen."
        return True, f"Healthy: the weights of {self.scored[-1].row.title} show no fault, and no checkpoint is broken."

    @property
    def verdict(self) -> list[str]:
        if (best := self.best) is None:
            return [self.health[1]]
        ties = join_truncated([each.row.title for each in self.tied], 6)
        found = f"The best is {best.row.title}, with an acceptance length of {best.length.text()}."
        if ties:
            found += f" These prompts cannot tell it from {ties}."
        if peak := self.lost_peak:
            found += f" The highest was {peak.length.value:.2f}, at {peak.row.title}, which has vanished."
        return list(filter(None, [self.health[1], found, self.trend[1], self._distance(), self._weakest(best)]))

    def _distance(self) -> str | None:
        gap, theirs = self.against_reference, self.reference and length_of(self.reference)
        if not gap or not theirs:
            return None
        unless_ahead = "behind" if BY_DIFFERENCE.is_behind(gap) else "not shown to differ from"
        state = "ahead of" if BY_DIFFERENCE.is_ahead(gap) else unless_ahead
        reference = f"{self.reference_name}, which has {theirs.value:.2f} with as many drafts"
        return f"The best is {state} {reference}: {_signed(gap)}."

    def _weakest(self, best: Scored) -> str | None:
        (name, length), *others = category_lengths_of(best.score, self.categories).items()
        return f"Its weakest category is {name}, at {length.text()}." if others else None


def _signed(gap: Estimate | None) -> str:
    return gap.text("+.2f") if gap else "an unknown change"
