"""What a calibration found. It is plain data, so that the dashboard can read it without torch."""

import math
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from dflash_core.calibration.settings_found import SettingResult, applied
from dflash_core.config.config import Config
from dflash_core.formatting import format_value, plural
from dflash_core.limits import MOST_SEARCHED_PROMPTS
from dflash_core.runs.request import ANSWERS_FROM_FILE_NOTE
from dflash_core.stats.intervals import MIN_TERMS, Column, Estimate, mean
from dflash_core.stats.ranking import BY_DIFFERENCE
from dflash_core.store.facts import RunFacts, RunProgress

USEFUL_LENGTH = 1.5
"""Below this acceptance length, wrong settings can score better than the true ones, so no result is trusted."""
TOLERATED_LOSS = 0.1
"""The interval of the change may include a loss of up to this share of the starting acceptance length."""
HELD_OUT_SHARE = 1 / 3
FEWEST_PROMPTS = 2 * MIN_TERMS
"""Half of them are then held out, which is just enough for an interval."""


def surplus_over_useful(tokens: Column, steps: Column) -> Estimate:
    """Tokens per prompt beyond what its steps would give at USEFUL_LENGTH. It is positive if the length is above that.

    One long, hard answer can widen the interval of the length itself far more than it widens this one.
    """
    surplus = mean([own - USEFUL_LENGTH * count for own, count in zip(tokens, steps, strict=True)])
    return surplus if len(tokens) >= MIN_TERMS else Estimate(surplus.value, None)


class Outcome(StrEnum):
    """Only TRUSTED gives a config."""

    TRUSTED = "trusted"
    INCONCLUSIVE = "inconclusive"
    WORSE = "worse"
    USELESS = "useless"


class Calibration(BaseModel, frozen=True):
    values: dict[str, Any]
    """The winning settings. Empty, like `results`, if the drafter does too poorly for them to be trusted."""
    results: list[SettingResult]
    before: Estimate
    after: Estimate
    """Acceptance length on the held-out prompts."""
    change: Estimate | None = None
    """`after` minus `before`, paired by prompt."""
    score_gain: Estimate | None = None
    """The same for the log-likelihood, which is far less noisy."""
    useful_surplus: Estimate | None = None
    """What `surplus_over_useful` gives for the winner."""
    by_block_size: dict[int, Estimate]
    held_out_prompts: list[int]
    answers_from_file: bool
    target_fingerprint: dict[str, Any] | None = None
    measured_on: dict[str, str] | None = None
    """The drafter and the target that it ran, as an origin records them."""

    @property
    def gain(self) -> Estimate:
        """The paired change. Runs from the first release have none, so their two margins are added, as a worst case."""
        margins = (self.before.margin, self.after.margin)
        margin = None if None in margins else sum(filter(None, margins))
        return self.change or Estimate(self.after.value - self.before.value, margin)

    @property
    def outcome(self) -> Outcome:
        if self.after.high < USEFUL_LENGTH:
            return Outcome.USELESS
        if BY_DIFFERENCE.is_behind(self.gain):
            return Outcome.WORSE
        scores_better = self.gain.value >= 0 and BY_DIFFERENCE.is_ahead(self.score_gain)
        is_no_loss = scores_better or self.gain.low >= -TOLERATED_LOSS * self.before.value
        return Outcome.TRUSTED if self._is_shown_useful and is_no_loss else Outcome.INCONCLUSIVE

    @property
    def _is_shown_useful(self) -> bool:
        return BY_DIFFERENCE.is_ahead(self.useful_surplus) if self.useful_surplus else self.after.low >= USEFUL_LENGTH

    @property
    def is_trusted(self) -> bool:
        return self.outcome is Outcome.TRUSTED

    @property
    def verdict(self) -> str:
        figures = (
            f"On {plural(len(self.held_out_prompts), 'held-out prompt')}, acceptance length goes from "
            f"{self.before.within(1).text()} to {self.after.within(1).text()}, a change of {self.gain.text('+.2f')}."
        )
        untrained = "does not seem to be trained for this target or these prompts"
        other_prompts = "Try prompts like those that it was trained on, or the other thinking mode."
        if self.outcome is Outcome.INCONCLUSIVE:
            poor = f" So far the drafter {untrained}. {other_prompts}" if self.after.value < USEFUL_LENGTH else ""
            words = f"Inconclusive, so there is no config. {figures}{poor} {self._what_would_settle_it()}"
        else:
            may_be_chance = self.gain.value and not BY_DIFFERENCE.is_ahead(self.gain)
            unclear = " That change alone could be chance." if may_be_chance else ""
            words = {
                Outcome.TRUSTED: figures + unclear,
                Outcome.WORSE: f"The search's winner does worse than the starting config, so keep that one. {figures}",
                Outcome.USELESS: f"This drafter {untrained}, so the search's winner means nothing and there is no "
                f"config. {figures} {other_prompts}",
            }[self.outcome]
        return f"{words} {ANSWERS_FROM_FILE_NOTE}" if self.answers_from_file else words

    def _what_would_settle_it(self) -> str:
        """Estimate how many prompts would give a clear result.

        An interval narrows with the square root of their number.
        """
        held = len(self.held_out_prompts)
        if self.after.margin is None or self.gain.margin is None:
            return (
                f"An interval needs {FEWEST_PROMPTS} prompts, of which {MIN_TERMS} are held out. "
                "24 or more are usually enough."
            )
        must_be_positive = (
            self.useful_surplus or Estimate(self.after.value - USEFUL_LENGTH, self.after.margin),
            Estimate(self.gain.value + TOLERATED_LOSS * self.before.value, self.gain.margin),
        )
        shrink = max((each.margin or 0) / max(abs(each.value), 1e-9) for each in must_be_positive)
        needed = math.ceil(max(held + 1, held * shrink**2) / HELD_OUT_SHARE)
        more = (
            f"About {needed} such prompts"
            if needed <= MOST_SEARCHED_PROMPTS
            else f"{MOST_SEARCHED_PROMPTS} prompts with longer answers"
        )
        return (
            f"A result is trusted once it is shown to reach {USEFUL_LENGTH} and to lose under {TOLERATED_LOSS:.0%}. "
            f"{more} may settle that."
        )

    @property
    def rows(self) -> list[list[str]]:
        """For each setting: its name, value, certainty and evidence."""
        return [[result.name, format_value(result.value), result.certainty, result.evidence] for result in self.results]

    def applied_to(self, config: Config) -> Config:
        label = "on answers from a file; " if self.answers_from_file else ""
        return applied(self.results, config, label, self.measured_on).for_target(self.target_fingerprint)


class CalibrationFacts(RunFacts, frozen=True):
    calibration: Calibration | None = None


class CalibrationProgress(RunProgress, frozen=True):
    heatmap: dict[int, list[float]] = Field(default={})
    """For each slot of fc searched so far, how far each target layer's score is below the best, in nats."""
