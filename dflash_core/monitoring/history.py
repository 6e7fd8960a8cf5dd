"""A monitor's points, in a SQLite file of its own. Each goes into buckets of several widths, and old buckets go.

So the file has a bounded size, and any span of time is drawn from a few hundred rows for each replica.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.monitoring.address import Point
from dflash_core.monitoring.counts import NOTHING, Counts

FILE = "points.sqlite3"
WIDENING, KEPT_BUCKETS = 4, 360
WIDEST_S = 2 * 86_400
"""Buckets of at least this width are never dropped. They hold the totals."""
_TABLE = """CREATE TABLE IF NOT EXISTS buckets (
    tier INTEGER, number INTEGER, replica TEXT, counts TEXT NOT NULL, PRIMARY KEY (tier, number, replica)
) WITHOUT ROWID"""


@dataclass(frozen=True)
class View:
    width_s: float
    replicas: dict[str, dict[float, Counts]]
    """For each replica, its buckets by their start. One in which nothing was read is missing."""


class History:
    def __init__(self, folder: Path, interval_s: float) -> None:
        self.path, self.widths = folder / FILE, [interval_s]
        while self.widths[-1] < WIDEST_S:
            self.widths.append(WIDENING * self.widths[-1])

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_TABLE}")
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(f"The history in {self.path} cannot be used: {error}. Is its disk full?") from None

    def _number(self, at: float, tier: int) -> int:
        """Whole numbers keep a bucket inside one of the next tier, whatever the interval."""
        return int(at // self.widths[0] // WIDENING**tier)

    def add(self, points: Iterable[Point]) -> None:
        sums: dict[tuple[int, int, str], Counts] = defaultdict(Counts)
        for point in points:
            for tier in range(len(self.widths)):
                sums[tier, self._number(point.at, tier), point.replica] += point.counts
        where, newest = "WHERE tier = ? AND number = ? AND replica = ?", defaultdict[int, int](int)
        with self._opened() as db:
            db.execute("BEGIN IMMEDIATE")
            for key, counts in sums.items():
                for (stored,) in db.execute(f"SELECT counts FROM buckets {where}", key).fetchall():
                    counts += Counts.from_list(json.loads(stored))
                db.execute("REPLACE INTO buckets VALUES (?, ?, ?, ?)", (*key, json.dumps(counts.as_list())))
                newest[key[0]] = max(newest[key[0]], key[1])
            dropped = [(tier, number - KEPT_BUCKETS) for tier, number in newest.items() if tier < len(self.widths) - 1]
            db.executemany("DELETE FROM buckets WHERE tier = ? AND number <= ?", dropped)

    def _points(self, tier: int, first: int = 0, end: int = 2**62) -> list[Point]:
        with self._opened() as db:
            query = "SELECT number, replica, counts FROM buckets WHERE tier = ? AND number >= ? AND number < ?"
            rows = db.execute(f"{query} ORDER BY number", (tier, first, end)).fetchall()
        return [
            Point(number * self.widths[tier], replica, Counts.from_list(json.loads(text)))
            for number, replica, text in rows
        ]

    def view(self, since: float, until: float) -> View:
        """In the narrowest buckets that still reach back from `until`, the time of the latest reading, to `since`."""
        last = len(self.widths) - 1
        tier = next((n for n, width in enumerate(self.widths) if until - since <= (KEPT_BUCKETS - 2) * width), last)
        replicas: dict[str, dict[float, Counts]] = defaultdict(dict)
        for point in self._points(tier, self._number(since, tier)):
            replicas[point.replica][point.at] = point.counts
        return View(self.widths[tier], dict(sorted(replicas.items())))

    def totals(self) -> dict[str, Counts]:
        found: dict[str, Counts] = {}
        for point in self._points(len(self.widths) - 1):
            found[point.replica] = found.get(point.replica, NOTHING) + point.counts
        return dict(sorted(found.items()))

    def latest(self) -> float | None:
        with self._opened() as db:
            (number,) = db.execute("SELECT max(number) FROM buckets WHERE tier = 0").fetchone()
        return None if number is None else float((number + 1) * self.widths[0])

    def all_points(self) -> list[Point]:
        """Oldest first, each stretch of time from the narrowest buckets that still hold it."""
        latest, end, found = self.latest() or 0, 2**62, list[Point]()
        for tier in range(len(self.widths)):
            wider = (self._number(latest, tier) - KEPT_BUCKETS) // WIDENING + 1  # The first whole one that it holds.
            found = self._points(tier, 0 if tier == len(self.widths) - 1 else WIDENING * wider, end) + found
            end = wider
        return found
