"""A reporter for running a job's work in this process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dflash_core.workload.records import Record


@dataclass
class MemoryReporter:
    scratch: Path = Path()
    secrets: Mapping[str, str] = field(default_factory=dict)
    stages: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def stage(self, text: str, fraction: float | None = None) -> None:
        self.stages.append(text)

    def live(self, name: str, value: Any) -> None:
        self.facts[name] = value

    def record(self, record: Record) -> None:
        self.records.append(record)

    def fact(self, name: str, value: Any) -> None:
        self.facts[name] = value

    def note(self, text: str) -> None:
        self.notes.append(text)
