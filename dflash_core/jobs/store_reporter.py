"""A worker's only way to the store: it reads its request, waits its turn and writes its run through this."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from pydantic import BaseModel

from dflash_core.checkpoint.stamps import Stamps, first_change, require_unchanged
from dflash_core.errors import InputError, LensError
from dflash_core.hardware.telemetry import Sample
from dflash_core.runs.records import Record
from dflash_core.store import runs
from dflash_core.store.database import StoreError, database
from dflash_core.store.facts import RunFacts, RunProgress
from dflash_core.store.processes import kill_all
from dflash_core.store.run_record import DEVICE, RECORD, RESULT, SAMPLE, Ending, Run, Status
from dflash_core.store.traces import TRACES_RESOURCE

PROGRESS_INTERVAL_S = 0.2
QUEUE_POLL_S = 0.3


class StoreReporter:
    load_run, load_request = staticmethod(runs.load_run), staticmethod(runs.load_request)
    entries, folder_of = staticmethod(runs.entries), staticmethod(runs.run_folder)

    def __init__(self, run_id: int, api_key: str, stamps: Stamps) -> None:
        self.run_id, self.api_key, self.stamps = run_id, api_key, stamps
        self.folder, self.scratch = runs.run_folder(run_id), runs.scratch_folder(run_id)
        self._progress: dict[str, Any] = {}
        self._facts: dict[str, Any] = {}
        self._written = 0.0
        self.is_ending = False
        self.before_ending: Callable[[], None] = lambda: None
        """For a job that has started another, to stop that in good order."""
        self._lock = threading.RLock()  # A server's requests report from their own threads.

    @contextmanager
    def joined(self) -> Iterator[str]:
        """Marks this process as the run's worker. Yields its request as JSON."""
        with database():  # While one connection stays open, SQLite does not flush its log after every record.
            runs.join_run(self.run_id)
            yield runs.load_request(self.run_id)

    def wait_in_queue(self) -> None:
        self._wait_behind(self._runs_ahead)

    @contextmanager
    def holding(self, devices: list[str]) -> Iterator[None]:
        """For a job that needs its devices only now and then. Every other job goes first."""
        self._wait_behind(lambda: runs.take_devices(self.run_id, devices))
        try:
            yield
        finally:
            runs.release_devices(self.run_id)

    def _wait_behind(self, runs_ahead: Callable[[], list[int]]) -> None:
        while ahead := runs_ahead():
            self.stage(f"Queued behind run {', '.join(map(str, ahead))}, on the same device")
            time.sleep(QUEUE_POLL_S)

    def _runs_ahead(self) -> list[int]:
        """The earlier runs that still hold one of this run's devices."""
        devices = {name for name in runs.load_run(self.run_id).holds if name.startswith(DEVICE)}
        return [run.id for run in runs.active_runs() if run.id < self.run_id and devices & set(run.holds)]

    def is_stop_requested(self) -> bool:
        return runs.load_run(self.run_id).stop_requested

    def traces_in_use_since(self) -> float:
        users = (run for run in runs.active_runs() if TRACES_RESOURCE in run.holds and run.status is Status.RUNNING)
        return min((run.created for run in users), default=math.inf)

    def earlier_runs(self) -> list[Run]:
        """The other runs of this run's kind and target, oldest first."""
        own = runs.load_run(self.run_id)
        return [run for run in runs.runs_of(own.kind, own.target) if run.id != own.id]

    def add_result(self, result: BaseModel) -> None:
        require_unchanged(self.stamps)
        runs.add_entry(self.run_id, RESULT, result.model_dump_json())

    def begin(self) -> None:
        runs.begin_run(self.run_id)

    def fail(self, cause: str, error: Exception) -> bool:
        change = first_change(self.stamps)  # Rewritten weights explain any error that follows from them.
        is_bad_input = isinstance(error, InputError) and not isinstance(error, StoreError) and not change
        return self.end(Status.FAILED, change or cause, is_bad_input)

    def end(self, status: Status, error: str | None = None, is_bad_input: bool = False) -> bool:
        """Returns whether the store could record that."""
        self.is_ending = True
        with suppress(LensError):
            self.before_ending()
        kill_all(psutil.Process().children(recursive=True))  # First, so that the next job finds the devices free.
        return runs.end_run(self.run_id, Ending(status, error, is_bad_input))

    def stage(self, text: str, fraction: float | None = None) -> None:
        if text != self._progress.get("stage") or time.monotonic() - self._written > PROGRESS_INTERVAL_S:
            self.show(RunProgress(stage=text, fraction=fraction))

    def show(self, progress: RunProgress) -> None:
        with self._lock:
            self._progress |= _given_fields(progress)
            runs.set_progress(self.run_id, self._progress)
            self._written = time.monotonic()

    def record(self, record: Record) -> None:
        require_unchanged(self.stamps)  # No record is kept that may come from mixed weights.
        runs.add_entry(self.run_id, RECORD, record.model_dump_json())

    def sample(self, sample: Sample) -> None:
        runs.add_entry(self.run_id, SAMPLE, sample.model_dump_json())

    def add_facts(self, facts: RunFacts) -> None:
        with self._lock:
            self._facts |= _given_fields(facts)
            runs.set_facts(self.run_id, self._facts)

    def note(self, text: str) -> None:
        with self._lock:
            if text not in (notes := self._facts.get("notes", [])):
                self.add_facts(RunFacts(notes=[*notes, text]))


def _given_fields(record: BaseModel) -> dict[str, Any]:
    return record.model_dump(mode="json", include=record.model_fields_set)
