"""How a running job tells the store what it is doing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from dflash_core.workload.records import Record


class Reporter(Protocol):
    scratch: Path
    """A folder that is removed when the job ends."""
    secrets: Mapping[str, str]
    """Such as an API key. They must reach neither the store nor the log."""

    def stage(self, text: str, fraction: float | None = None) -> None:
        """What is happening, and how much of it is done."""

    def live(self, name: str, value: Any) -> None:
        """Unfinished work to show, such as the request in flight. It is not part of the result."""

    def record(self, record: Record) -> None: ...

    def fact(self, name: str, value: Any) -> None:
        """Something lasting about the run, such as the engine's version."""

    def note(self, text: str) -> None:
        """A caveat that belongs beside the figures."""
