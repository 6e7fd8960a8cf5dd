"""What a kind of job must say about itself, and what it gives a worker to do. Each is named once, in `kinds.py`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from dflash_core.checkpoint.stamps import Stamps
from dflash_core.jobs.devices import MemoryDemand
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.request import BaseRequest
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run

COULD_NOT_WRITE = os.EX_IOERR
"""The exit status of a worker that could not record its own end."""


class Handover(BaseModel):
    """What a worker is told through its pipe. None of it is stored."""

    work_module: str
    api_key: str = ""
    stamps: Stamps = {}
    """The weight files' sizes and times when the job was queued."""


Request = TypeVar("Request", bound=BaseRequest)


@dataclass(frozen=True)
class Work(Generic[Request]):
    """Each kind of job has one as `WORK` in its work.py, which only a worker imports."""

    request_type: type[Request]
    run: Callable[[Request, StoreReporter], None]
    memory_demand: Callable[[Request], MemoryDemand | None] = lambda _request: None
    """With a demand, the worker takes the planned devices before `run`, and records their telemetry."""
    describe: Callable[[Request, StoreReporter], None] = lambda _request, _reporter: None
    """Records what the request alone shows. It is called first, so that even a failed run has that."""
    settle: Callable[[Request, StoreReporter], Request] = lambda request, _reporter: request
    """Makes the choices that the request leaves to the job, before its memory is planned."""


Result = TypeVar("Result")


@dataclass(frozen=True)
class Needs:
    """What a job uses. It waits for its devices, and nothing that it uses can be deleted meanwhile."""

    checkpoints: list[str]
    uses_traces: bool = False
    urls: Sequence[str] = ()
    """The running servers that it measures."""
    gpus: Sequence[int] = ()
    """The GPUs that it may use. Empty means any."""
    waits_for_devices: bool = True
    """False for a job that needs none, or takes them itself for a while."""


@dataclass(frozen=True)
class RunListing:
    job: str
    figures: KeyFigures
    served_model: str | None = None
    contender: str | None = None
    """Name and standing of the best contender, where that need not be the run's drafter."""


class JobKind(ABC, Generic[Request, Result]):
    name: str
    """Stored with each run."""

    @property
    def work_module(self) -> str:
        return type(self).__module__.rpartition(".")[0] + ".work"

    @abstractmethod
    def needs(self, request: Request) -> Needs: ...

    def memory_demand(self, request: Request, opened: Opener = open_model) -> MemoryDemand | None:
        """The memory to plan before it starts, if any. `opened` opens a checkpoint, possibly from a cache."""
        return None

    @abstractmethod
    def check(self, request: Request) -> None:
        """Raise for any fault that the headers show. Called before the job is queued."""

    @abstractmethod
    def result(self, run_id: int) -> Result:
        """Read the run from the store, while it is running or afterwards."""

    @abstractmethod
    def listing(self, run: Run) -> RunListing:
        """Its row in a list of runs."""

    @abstractmethod
    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        """The run as JSON. With `details`, that includes everything that was stored."""

    def report(self, run: Run) -> Report:
        """What can be shared of it. Each kind builds that from its figures alone."""
        return Report(f"DFlash Lens: {run.kind} report", [f"This run is {run.status}, and has no report."], [])
