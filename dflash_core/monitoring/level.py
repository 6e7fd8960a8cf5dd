"""Is acceptance in the latest minutes clearly below a level? It is judged against the traffic's own ups and downs.

Time is counted only while there are verify steps, so a server that is seldom asked is judged on as many readings.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

from dflash_core.monitoring.counts import Counts

WINDOWS_S = (510, 1200, 3600, 86_400)
"""The shortest finds a sudden fall, and the others a drift. Early on, the shortest is a third of the time so far."""
PARTS = 3
"""A fall must hold in each third of a window, so one burst of hard prompts is not enough."""
BLOCKS, FEWEST_BLOCKS = 240, 6
"""The earlier level is of at most so many windows, and its spread is taken over at least so many parts."""
LEAST_FALL = 0.1
STANDARD_ERRORS = 4.2
MOST_MARKS = 20_000


@dataclass(frozen=True)
class Window:
    seconds: float
    length: float
    highest_part: float
    requests_at_once: float | None
    steps: int
    earlier_length: float
    earlier_steps: int


class Level:
    """Running sums of one replica's counts, or of all."""

    def __init__(self, interval_s: float) -> None:
        self.interval_s = interval_s
        self.times, self.sums = [0.0], [(0, 0, 0.0, 0)]
        """At each time: steps, accepted drafts, requests at once, and the readings of those."""

    def add(self, counts: Counts, seconds: float) -> None:
        steps, accepted, running, readings = self.sums[-1]
        sums = (
            steps + counts.steps,
            accepted + counts.accepted,
            running + counts.running,
            readings + counts.gauge_readings,
        )
        if seconds or len(self.times) == 1:
            self.times.append(self.times[-1] + seconds)
            self.sums.append(sums)
        else:
            self.sums[-1] = sums
        if len(self.times) > MOST_MARKS:
            del self.times[1 : MOST_MARKS // 2 : 2], self.sums[1 : MOST_MARKS // 2 : 2]

    def forget_after(self, time: float) -> None:
        end = max(1, bisect_left(self.times, time))
        del self.times[end:], self.sums[end:]

    def _marks(self, start: float, end: float, parts: int) -> list[int]:
        edges = (start + (end - start) * part / parts - 1e-6 for part in range(parts + 1))
        return list(dict.fromkeys(bisect_left(self.times, edge) for edge in edges))

    def _between(self, first: int, last: int) -> tuple[int, int]:
        return self.sums[last][0] - self.sums[first][0], self.sums[last][1] - self.sums[first][1]

    def windows(self) -> list[Window]:
        """Those that there has been enough traffic for, shortest first."""
        now, least = self.times[-1], PARTS * self.interval_s
        shortest = max(least, min(WINDOWS_S[0], now / 3))
        spans = [shortest, *(each for each in WINDOWS_S[1:] if each > shortest)]
        return [found for seconds in spans if 3 * seconds <= now + 1e-6 and (found := self._window(seconds))]

    def _window(self, seconds: float) -> Window | None:
        now = self.times[-1]
        marks, first = self._marks(now - seconds, now, PARTS), bisect_left(self.times, now - (BLOCKS + 1) * seconds)
        parts = [self._between(*pair) for pair in pairwise(marks)]
        (steps, accepted), earlier = self._between(marks[0], marks[-1]), self._between(first, marks[0])
        if len(parts) < PARTS or not earlier[0]:
            return None
        running, readings = (self.sums[-1][place] - self.sums[marks[0]][place] for place in (2, 3))
        highest = 1 + max(own_accepted / own_steps for own_steps, own_accepted in parts)
        load = running / readings if readings else None
        return Window(seconds, 1 + accepted / steps, highest, load, steps, 1 + earlier[1] / earlier[0], earlier[0])

    def margin(self, window: Window, level: float) -> float:
        """How far such a window can lie below `level` by chance, going by how far earlier ones did."""
        end = self.times[-1] - window.seconds
        start = max(0.0, end - BLOCKS * window.seconds)
        marks = self._marks(start, end, max(FEWEST_BLOCKS, round((end - start) / window.seconds)))
        blocks, mean = [self._between(*pair) for pair in pairwise(marks)], window.earlier_length - 1
        if len(blocks) < FEWEST_BLOCKS:
            return math.inf
        spread = sum((accepted - mean * steps) ** 2 for steps, accepted in blocks) / window.earlier_steps
        of_a_step = max(spread * len(blocks) / (len(blocks) - 1), mean)  # Even unrelated steps vary by about that.
        # Traffic of one kind does not average out with more of it, so a busier window counts as a usual one.
        steps = min(window.steps, window.earlier_steps * window.seconds / (end - start))
        # Minutes of traffic show their spread only roughly, as in Student's t. Losing half the drafts cannot wait.
        is_rough = window.seconds < WINDOWS_S[-2] and window.length - 1 >= (level - 1) / 2
        errors = STANDARD_ERRORS * (1 + STANDARD_ERRORS**2 / (3 * (len(blocks) - 1)) if is_rough else 1)
        return errors * math.sqrt(of_a_step * (1 / steps + 1 / window.earlier_steps))

    def is_clearly_below(self, window: Window, level: float, least_fall: float = LEAST_FALL) -> bool:
        is_low = window.length < (1 - least_fall) * level and window.highest_part < (1 - least_fall / 2) * level
        return is_low and window.length + self.margin(window, level) < level
