"""Alerts: when each is raised and cleared, and what it says."""

import math
from collections.abc import Iterator
from enum import StrEnum

from pydantic import BaseModel

from dflash_core.formatting import plural
from dflash_core.monitoring.address import Point
from dflash_core.monitoring.level import LEAST_FALL, WINDOWS_S, Level, Window

POOLED = "all replicas"
FARTHEST_LOAD = 2
"""A break-even stands for loads of up to so many times its own, and down to as many times fewer."""


class Measured(BaseModel, frozen=True, defer_build=True):
    """One setting of a stored benchmark."""

    drafts: int
    concurrency: int
    acceptance_length: float
    margin: float
    break_even: float | None


class Reference(BaseModel, frozen=True, defer_build=True):
    run: int
    settings: list[Measured]
    """Those of its best contender."""

    def at(self, drafts: int) -> list[Measured]:
        """Those that compare with a server that drafts so many. If either does not say, all must be of one length."""
        if drafts and all(each.drafts for each in self.settings):
            return [each for each in self.settings if each.drafts == drafts]
        return self.settings if len({each.drafts for each in self.settings}) == 1 else []


class Kind(StrEnum):
    OWN_LEVEL = "own level"
    STORED_RUN = "stored run"
    BREAK_EVEN = "break-even"


class Alert(BaseModel, defer_build=True):
    kind: Kind
    replica: str
    drafts: int
    raised: float
    cleared: float | None = None
    window_s: float
    acceptance_length: float
    level: float
    message: str
    advice: str


ADVICE = {
    Kind.OWN_LEVEL: "No restart was seen, so the traffic has probably changed. Adapt the drafter to recent prompts.",
    Kind.STORED_RUN: (
        "If it serves the config, target and kind of prompts that were measured, check the server's flags. If its "
        "config is another, calibrate it. If its traffic is, adapt the drafter."
    ),
    Kind.BREAK_EVEN: "Speculation costs more than it gains. Shorten the draft: `choose` finds a length for each load.",
}
AFTER_A_RESTART = (
    "It followed a restart, so the target, the drafter or its config may have been swapped. Calibrate the drafter on "
    "the target that it now serves, and adapt it if that is a fine-tune."
)


class Alerter:
    """A shorter draft accepts fewer without being worse, so each draft length of a replica has a level of its own."""

    def __init__(self, interval_s: float, reference: Reference | None, alerts: list[Alert]) -> None:
        self.interval_s, self.reference, self.alerts = interval_s, reference, alerts
        self.levels: dict[tuple[str, int], Level] = {}
        self.replicas: set[str] = set()
        self.pooled_tick: dict[int, float] = {}
        self.restarted: dict[tuple[str, int], float] = {}
        self.fell_at: dict[tuple[str, int], float] = {}
        """These two are by a level's own clock."""

    def note_restart(self, url: str) -> None:
        for (replica, drafts), level in self.levels.items():
            if replica in (url, POOLED) or replica.startswith(f"{url} "):
                self.restarted[replica, drafts] = level.times[-1]

    def remember(self, point: Point) -> list[tuple[str, int]]:
        """Returns the levels that it was added to."""
        counts, tick = point.counts, point.at // self.interval_s
        if not counts.steps:
            return []
        self.replicas.add(point.replica)
        is_new_tick, self.pooled_tick[counts.drafts] = self.pooled_tick.get(counts.drafts) != tick, tick
        seconds = {point.replica: counts.busy_s, POOLED: counts.busy_s if is_new_tick else 0}
        for replica, own in seconds.items():
            self.levels.setdefault((replica, counts.drafts), Level(self.interval_s)).add(counts, own)
        return [(replica, counts.drafts) for replica in seconds if replica != POOLED or len(self.replicas) > 1]

    def add(self, point: Point) -> bool:
        """Returns whether an alert was raised or cleared."""
        changes = [self._judge(key, point.at) for key in self.remember(point)]
        return any(changes)

    def _judge(self, key: tuple[str, int], at: float) -> bool:
        level, has_changed = self.levels[key], False
        windows = level.windows()
        still_open = {
            each.kind: each for each in self.alerts if (each.replica, each.drafts, each.cleared) == (*key, None)
        }
        for alert in still_open.values():
            window = next(
                (each for each in reversed(windows) if each.seconds <= max(alert.window_s, WINDOWS_S[0])), None
            )
            if window and self._has_recovered(alert, window):
                alert.cleared, has_changed = at, True
                if alert.kind is Kind.OWN_LEVEL and key in self.fell_at:  # The fall is no part of the usual level.
                    level.forget_after(self.fell_at.pop(key))
                    return True
        for window in windows:
            for kind, value, against in self._levels_above(key, window):
                if kind not in still_open:
                    still_open[kind], has_changed = self._raise(key, kind, at, window, value, against), True
        return has_changed

    def _has_recovered(self, alert: Alert, window: Window) -> bool:
        if alert.kind is Kind.BREAK_EVEN:
            measured = self._nearest_load(alert.drafts, window)
            return measured is None or window.length >= (measured.break_even or 0)
        return window.length >= (1 - LEAST_FALL / 2) * alert.level

    def _levels_above(self, key: tuple[str, int], window: Window) -> Iterator[tuple[Kind, float, str]]:
        level, (replica, drafts) = self.levels[key], key
        if level.is_clearly_below(window, window.earlier_length):
            yield Kind.OWN_LEVEL, window.earlier_length, "it had before"
        if not (self.reference and (settings := self.reference.at(drafts))):
            return
        stored = min(settings, key=lambda each: each.acceptance_length)
        if (
            level.is_clearly_below(window, stored.acceptance_length)
            and window.length < stored.acceptance_length - stored.margin
        ):
            yield Kind.STORED_RUN, stored.acceptance_length, f"run {self.reference.run} measured"
        near = None if replica == POOLED else self._nearest_load(drafts, window)
        if near and near.break_even and level.is_clearly_below(window, near.break_even, least_fall=0):
            load = plural(near.concurrency, "request")
            yield Kind.BREAK_EVEN, near.break_even, f"breaks even at {load} at once in run {self.reference.run}"

    def _nearest_load(self, drafts: int, window: Window) -> Measured | None:
        if not self.reference or window.requests_at_once is None:
            return None
        load = max(1, window.requests_at_once)
        distances = {
            abs(math.log(each.concurrency / load)): each for each in self.reference.at(drafts) if each.break_even
        }
        nearest = min(distances, default=math.inf)
        return distances[nearest] if nearest <= math.log(FARTHEST_LOAD) else None

    def _raise(self, key: tuple[str, int], kind: Kind, at: float, window: Window, value: float, against: str) -> Alert:
        began = self.levels[key].times[-1] - window.seconds
        follows_restart = self.restarted.get(key, -math.inf) >= began - window.seconds and kind is not Kind.BREAK_EVEN
        if kind is Kind.OWN_LEVEL:
            self.fell_at[key] = began
        span = f"{window.seconds:.0f} s" if window.seconds < 120 else f"{window.seconds / 60:,.0f} minutes"
        message = (
            f"On {key[0]}, acceptance length was {window.length:.2f} over {span} of traffic, "
            f"{1 - window.length / value:.0%} below the {value:.2f} that {against}."
        )
        figures = {"window_s": window.seconds, "acceptance_length": window.length, "level": value}
        advice = AFTER_A_RESTART if follows_restart else ADVICE[kind]
        self.alerts.append(
            Alert(kind=kind, replica=key[0], drafts=key[1], raised=at, message=message, advice=advice, **figures)
        )
        return self.alerts[-1]
