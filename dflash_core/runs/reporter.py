"""How a running job reports what it is doing and what it has measured."""

from pathlib import Path
from typing import Protocol

from dflash_core.runs.records import Record
from dflash_core.store.facts import RunFacts, RunProgress


class Reporter(Protocol):
    scratch: Path
    """A folder that is removed when the job ends."""
    api_key: str
    """For an attached server. It must reach neither the store nor the log."""

    def stage(self, text: str, fraction: float | None = None) -> None:
        """Say what is happening, and how much of it is done."""

    def show(self, progress: RunProgress) -> None:
        """Show unfinished work, such as the request in flight. Only the fields that were given change."""

    def record(self, record: Record) -> None: ...

    def add_facts(self, facts: RunFacts) -> None:
        """Keep these with the run. Only the fields that were given change."""

    def note(self, text: str) -> None:
        """Keep a caveat that belongs beside the figures."""

    def traces_in_use_since(self) -> float:
        """When the earliest running job that uses traces began. It may need any trace that was touched since."""
