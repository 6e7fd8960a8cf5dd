"""A reporter for running a benchmark's work in this process."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.work import measured_records
from dflash_core.runs.records import Record
from dflash_core.store.facts import RunFacts, RunProgress


@dataclass
class MemoryReporter:
    scratch: Path = Path()
    api_key: str = ""
    stages: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: BenchFacts = field(default_factory=BenchFacts)

    def stage(self, text: str, fraction: float | None = None) -> None:
        self.stages.append(text)

    def show(self, progress: RunProgress) -> None:
        """Nothing watches."""

    def record(self, record: Record) -> None:
        self.records.append(record)

    def add_facts(self, facts: RunFacts) -> None:
        self.facts = self.facts.model_copy(update={name: getattr(facts, name) for name in facts.model_fields_set})

    def note(self, text: str) -> None:
        self.notes.append(text)

    def traces_in_use_since(self) -> float:
        return math.inf


def run_benchmark(request: BenchRequest, reporter: MemoryReporter) -> None:
    reporter.records += measured_records(request, reporter)
