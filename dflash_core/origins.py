"""Where a config's value came from."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Origin(StrEnum):
    """Ordered from the least certain to the most."""

    GUESS = "guess"
    TIED = "tied"
    EDITED = "edited"
    MEASURED = "measured"
    FILE = "file"
    TARGET = "target"
    WEIGHTS = "weights"

    @property
    def is_unsure(self) -> bool:
        return self in (Origin.GUESS, Origin.TIED)

    @property
    def is_from_calibration(self) -> bool:
        return self in (Origin.MEASURED, Origin.TIED)


@dataclass(frozen=True)
class Provenance:
    origin: Origin
    evidence: str
    alternatives: list[Any] = field(default_factory=list)
    """For a tie, the values that did as well."""
    measured_on: dict[str, str] | None = None
    """For what calibration found, digests of the drafter and the target that it ran. It holds only for those."""


Sourced = dict[str, tuple[Any, Provenance]]
"""Fields by name, each with its value and where that came from."""
