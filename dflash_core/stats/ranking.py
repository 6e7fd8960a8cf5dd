"""Best, tied or beaten: the one rule by which settings, contenders, checkpoints and a search's candidates are judged.

The highest figure is the best. Another is beaten only if the best's lead over it, paired by prompt, is beyond its 95%
interval. Without an interval nothing is beaten.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from dflash_core.stats.intervals import Estimate

Entry = TypeVar("Entry")


class Standing(StrEnum):
    BEST = "best"
    TIED = "tied"
    BEATEN = "beaten"
    AHEAD = "ahead"
    """Clearly better than the best, as a checkpoint may be that has been deleted."""


@dataclass(frozen=True)
class Place(Generic[Entry]):
    entry: Entry
    standing: Standing
    lead: Estimate | None
    """The best's lead over it. None where the two cannot be paired."""


@dataclass(frozen=True)
class Judge:
    level: float = 0.0
    """The lead of two equals: 0 for a difference, and 1 for a ratio."""
    min_lead: float = 0.0
    """A smaller lead is a tie, however steady it is."""
    caution: float = 1.0
    """A lead must be this many times its margin, where the same entries are tested again and again."""

    def is_ahead(self, lead: Estimate | None) -> bool:
        return lead is not None and lead.value - self.level > self._least_lead(lead)

    def is_behind(self, lead: Estimate | None) -> bool:
        return lead is not None and self.level - lead.value > self._least_lead(lead)

    def _least_lead(self, lead: Estimate) -> float:
        return math.inf if lead.margin is None else max(self.min_lead, self.caution * lead.margin)

    def rank(
        self,
        entries: Iterable[Entry],
        figure: Callable[[Entry], float],
        lead_of: Callable[[Entry, Entry], Estimate | None],
        best: Entry | None = None,
    ) -> list[Place[Entry]]:
        """The best, then the others from the highest figure down. Give `best` where not every entry may be it."""
        first, *others = sorted(entries, key=lambda entry: (entry is not best, -figure(entry)))
        places = [Place(first, Standing.BEST, lead_of(first, first))]
        for entry in others:
            lead = lead_of(first, entry)
            unbeaten = Standing.AHEAD if self.is_behind(lead) else Standing.TIED
            places.append(Place(entry, Standing.BEATEN if self.is_ahead(lead) else unbeaten, lead))
        return places


BY_DIFFERENCE, BY_RATIO = Judge(), Judge(level=1)
