"""What a kind of job must say about itself. Each kind is one file in `kinds/`, named once in `kinds/registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.jobs.fit import MemoryDemand
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.pair import open_model
from dflash_core.store.runs import Run
from dflash_core.workload.facts import KeyFigures
from dflash_core.workload.request import BaseRequest

Request = TypeVar("Request", bound=BaseRequest)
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
    """Whose figures these are, where that need not be the run's drafter."""


class JobKind(ABC, Generic[Request, Result]):
    name: str
    """Stored with each run."""
    request_type: type[Request]

    @abstractmethod
    def needs(self, request: Request) -> Needs: ...

    def memory_demand(self, request: Request, opened: Callable[[str], Checkpoint] = open_model) -> MemoryDemand | None:
        """The memory to plan before it starts, if any. `opened` opens a checkpoint, possibly from a cache."""
        return None

    @abstractmethod
    def check(self, request: Request) -> None:
        """Raise for any fault that the headers show. Called before the job is queued."""

    def describe(self, request: Request, reporter: StoreReporter) -> None:
        """Record what is known from the request alone, so that even a failed run has it.

        The worker calls this first.
        """
        return

    @abstractmethod
    def run(self, request: Request, reporter: StoreReporter) -> None:
        """Do the work. The worker calls this once it has its devices."""

    @abstractmethod
    def result(self, run_id: int) -> Result:
        """Read the run from the store, while it is running or afterwards."""

    @abstractmethod
    def listing(self, run: Run) -> RunListing:
        """Its row in a list of runs."""

    @abstractmethod
    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        """The run as JSON. With `details`, that includes everything that was stored."""
