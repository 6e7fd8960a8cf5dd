"""From one address's readings to what each of its replicas did between them, through restarts and load balancers."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachetools import LRUCache

from dflash_core.engines.server.acceptance import IMPOSSIBLE
from dflash_core.formatting import join_truncated
from dflash_core.monitoring.counts import NOTHING, Counts
from dflash_core.monitoring.reading import ENGINE_BY_PREFIX, MOST_REPLICAS, Reading, Series, SeriesKey

SETTLING_READINGS = 20
"""Counters that fall twice within so many readings belong to changing replicas, until they stop for as long."""
SILENT_TOKENS = 200
"""A server that generates so many tokens without one verify step is not speculating."""
SPECULATING, IDLE, PLAIN, CHANGING = "speculating", "idle", "not speculating", "changing replicas"
CHANGING_ADVICE = "as a load balancer does. Give each replica's own address."


class Point(NamedTuple):
    at: float
    replica: str
    counts: Counts


@dataclass
class Update:
    points: list[Point] = field(default_factory=list)
    retracted: list[Point] = field(default_factory=list)
    """Earlier points that have turned out to mix several replicas' counters."""
    events: list[str] = field(default_factory=list)
    has_restarted: bool = False


class Address:
    def __init__(self, url: str, interval_s: float) -> None:
        self.url, self.interval_s, self.state = url, interval_s, IDLE
        self.processes: LRUCache[str | None, Reading] = LRUCache(MOST_REPLICAS)
        """The last reading of each process that has answered here."""
        self.last: Reading | None = None
        self.last_at, self.was_away, self.silent_tokens = 0.0, False, 0
        self.since_fall = self.since_change = SETTLING_READINGS
        """In readings: since its counters last fell, and since it last showed that its replicas change."""
        self.recent: deque[list[Point]] = deque(maxlen=2 * SETTLING_READINGS)

    @property
    def is_changing(self) -> bool:
        return self.since_change < SETTLING_READINGS

    def missed(self) -> None:
        self.was_away = True

    def update(self, reading: Reading, at: float) -> Update:
        found, was_changing = Update(), self.is_changing
        before = self._before(reading, found)
        if self.is_changing and not was_changing:
            found.events.append(f"{self.url} answers for changing replicas, {CHANGING_ADVICE}")
            if reading.started is None:
                found.retracted = [point for points in self.recent for point in points]
                self.recent.clear()
        if self.last and reading.models and self.last.models not in (set(), reading.models) and not self.is_changing:
            found.events.append(f"{self.url} now serves {join_truncated(sorted(reading.models))}.")
        seconds = 0 if self.was_away or self.is_changing or found.has_restarted else at - self.last_at
        for key, series in reading.series.items():
            counts = self._growth(key, series, before, seconds, found) if before else NOTHING
            if series.running is not None and not self.is_changing:
                counts = replace(counts, running=series.running, gauge_readings=1)
            name = self.url if len(reading.series) == 1 else f"{self.url} ({key.labels or key.prefix})"
            found.points += [] if counts == NOTHING else [Point(at, name, counts)]
        self.recent.append(found.points)
        self.processes[reading.started], self.last, self.last_at, self.was_away = reading, reading, at, False
        self.state = self._state(found)
        return found

    def _before(self, reading: Reading, found: Update) -> Reading | None:
        """The reading that this one has grown from. None where that is unknown."""
        self.since_fall, self.since_change = self.since_fall + 1, self.since_change + 1
        if self.last is None:
            return None
        known = self.processes.get(reading.started)
        if known and not _fallen(reading, known):
            if known is not self.last:
                self.since_change = 0
            return None if self.is_changing and reading.started is None else known
        if reading.started is None and not self.was_away:
            if self.since_fall < SETTLING_READINGS:
                self.since_change = 0
            self.since_fall = 0
        if self.is_changing:
            return None
        found.has_restarted, fallen = True, _fallen(reading, known) if known else set(self.last.series)
        if self._counts_from_zero(reading, self.last, fallen):
            found.events.append(f"{self.url} restarted, or its counters were reset.")
            return Reading({key: series for key, series in self.last.series.items() if key not in fallen})
        found.events.append(f"{self.url} restarted, or another replica answered.")
        return None

    def _counts_from_zero(self, reading: Reading, last: Reading, fallen: set[SeriesKey]) -> bool:
        """False if it may be another replica, whose counters are of traffic from before and usually about as high."""
        if reading.started in (None, last.started):
            return self.was_away or _total(reading, fallen) < _total(last, fallen) / 2
        with suppress(ValueError):
            latest = math.inf if self.was_away else self.last_at + 10 * self.interval_s
            return self.last_at - 1 <= float(reading.started or 0) <= latest
        return False

    def _growth(self, key: SeriesKey, series: Series, before: Reading, seconds: float, found: Update) -> Counts:
        """A counter that has not been exposed yet is at zero."""
        engine, earlier = ENGINE_BY_PREFIX[key.prefix], before.series.get(key, Series()).counters
        growth = {name: value - earlier[name] for name, value in series.counters.items()}
        tokens, counted = growth.get((engine.generated_counter, None), 0), engine.counted(growth)
        self.silent_tokens = 0 if counted.steps else self.silent_tokens + tokens
        if counted.steps and not counted.is_possible:
            found.events.append(f"{self.url} gave {IMPOSSIBLE}. They are left out.")
        acceptance = Counts.of(counted, self.interval_s) if counted.steps and counted.is_possible else NOTHING
        return replace(acceptance, seconds=seconds, tokens=tokens) if seconds > 0 else acceptance

    def _state(self, found: Update) -> str:
        if self.is_changing:
            return CHANGING
        if self.silent_tokens >= SILENT_TOKENS:
            return PLAIN
        return SPECULATING if any(point.counts.steps for point in found.points) else IDLE


def _fallen(reading: Reading, before: Reading) -> set[SeriesKey]:
    return {key for key, old in before.series.items() if old.counters - reading.series.get(key, Series()).counters}


def _total(reading: Reading, keys: set[SeriesKey]) -> int:
    return sum(series.counters.total() for key, series in reading.series.items() if key in keys)
