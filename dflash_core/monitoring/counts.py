"""What a replica did in some time. Counts add up, so old ones can be merged without changing any pooled figure."""

from dataclasses import astuple, dataclass
from itertools import zip_longest
from typing import Any

from dflash_core.runs.records import Acceptance


@dataclass(frozen=True, slots=True)
class Counts:
    """A figure is None where it was not measured."""

    seconds: float = 0
    """The time for which `tokens` is known."""
    tokens: int = 0
    running: float = 0
    gauge_readings: int = 0
    """`running` is the sum of so many readings of the requests at once."""
    busy_s: float = 0
    """The time of the readings that had verify steps."""
    steps: int = 0
    accepted: int = 0
    drafted: int = 0
    steps_with_drafted: int = 0
    accepted_of_drafted: int = 0
    """These two leave out the engines that do not count what they drafted."""
    survived: tuple[int, ...] = ()

    @classmethod
    def of(cls, counted: Acceptance, busy_s: float) -> "Counts":
        known = (counted.drafted, counted.steps, counted.accepted) if counted.drafted else (0, 0, 0)
        return cls(0, 0, 0, 0, busy_s, counted.steps, counted.accepted, *known, tuple(counted.survived))

    @classmethod
    def from_list(cls, values: list[Any]) -> "Counts":
        return cls(*values[:_SCALARS], survived=tuple(values[_SCALARS:]))  # type: ignore[misc]

    def as_list(self) -> list[Any]:
        *scalars, survived = (getattr(self, name) for name in self.__slots__)
        return [*scalars, *survived]

    def __add__(self, other: "Counts") -> "Counts":
        return Counts.from_list([a + b for a, b in zip_longest(self.as_list(), other.as_list(), fillvalue=0)])

    def __neg__(self) -> "Counts":
        return Counts.from_list([-value for value in self.as_list()])

    @property
    def acceptance_length(self) -> float | None:
        return 1 + self.accepted / self.steps if self.steps else None

    @property
    def acceptance_rate(self) -> float | None:
        return self.accepted_of_drafted / self.drafted if self.drafted else None

    @property
    def by_position(self) -> list[float]:
        return [count / self.steps_with_drafted for count in self.survived] if self.steps_with_drafted else []

    @property
    def drafts(self) -> int:
        """Drafts a step, rounded up since an answer's last steps may have fewer. 0 where that is unknown."""
        return -(-self.drafted // self.steps_with_drafted) if self.steps_with_drafted else 0

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.seconds if self.seconds > 1e-6 else None

    @property
    def requests_at_once(self) -> float | None:
        return self.running / self.gauge_readings if self.gauge_readings else None


_SCALARS = len(astuple(Counts())) - 1
NOTHING = Counts()


def pooled(replicas: list[Counts]) -> Counts:
    """Of replicas that ran side by side. Their speeds and loads add up."""
    total = Counts.from_list(
        [sum(column) for column in zip_longest(*map(Counts.as_list, [NOTHING, *replicas]), fillvalue=0)]
    )
    speed, load = (sum(getattr(each, name) or 0 for each in replicas) for name in ("tokens_per_s", "requests_at_once"))
    seconds = total.tokens / speed if speed else total.seconds
    return Counts.from_list([seconds, total.tokens, load, int(total.gauge_readings > 0), *total.as_list()[4:]])
