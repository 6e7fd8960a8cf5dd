"""A run as it is stored. Only `runs.py` reads and writes these."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Protocol

from dflash_core.store.facts import RunFacts, RunProgress

RECORD, SAMPLE, RESULT = "record", "sample", "result"
"""The kinds of entry: one request's record, one reading of the telemetry, and any other job's own."""
DEVICE = "device:"
"""The prefix of a device's name in `Run.holds`."""


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Run:
    id: int
    created: float
    kind: str
    status: Status
    drafter: str | None
    target: str | None
    holds: list[str]
    """The devices and checkpoints that it needs."""
    processes: list[list[float]]
    """Id and start time of the process that started it, and of its worker."""
    stop_requested: bool
    progress_json: str
    facts_json: str
    error: str | None
    is_bad_input: bool
    """It failed because its input could not be used."""
    name: str
    """The user's own, if they gave one."""

    @cached_property
    def progress(self) -> RunProgress:
        return RunProgress.model_validate_json(self.progress_json)

    @cached_property
    def facts(self) -> RunFacts:
        """The facts that every run has. A kind of job reads `facts_json` into its own record for the others."""
        return RunFacts.model_validate_json(self.facts_json)

    @property
    def title(self) -> str:
        return f"Run {self.id}" + (f" ({self.name})" if self.name else "")

    @property
    def is_active(self) -> bool:
        return self.status in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True)
class Ending:
    status: Status
    error: str | None = None
    is_bad_input: bool = False


class RunReader(Protocol):
    """The module `runs`, or a worker's reporter."""

    def load_run(self, run_id: int) -> Run: ...

    def load_request(self, run_id: int) -> str: ...

    def entries(self, run_id: int, kind: str, skip: int = 0) -> list[str]: ...
