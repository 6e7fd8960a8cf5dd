"""The process that runs one job: `python -m dflash_core.jobs.worker RUN_ID`. Nothing else reaches torch."""

import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from dflash_core.checkpoint.stamps import Stamps, first_change, require_unchanged
from dflash_core.engines.run import run_benchmark
from dflash_core.engines.server.launcher import MEMORY_FAILURE
from dflash_core.errors import InputError, LensError
from dflash_core.jobs.devices import claim
from dflash_core.jobs.diagnosis import diagnosis
from dflash_core.jobs.drafters import open_requested_pair
from dflash_core.jobs.kinds.benchmark import BENCHMARK
from dflash_core.jobs.launch import COULD_NOT_WRITE, DEVICE
from dflash_core.jobs.repeat import repeating_command
from dflash_core.jobs.results import load_results
from dflash_core.jobs.store_reporter import SAMPLE, StoreReporter
from dflash_core.measure.gpus import Gpu, describe_hardware
from dflash_core.measure.telemetry import samples
from dflash_core.store import runs
from dflash_core.store.database import StoreError, database
from dflash_core.store.processes import kill_all
from dflash_core.store.runs import Status
from dflash_core.workload.request import BenchRequest, CalibrationRequest

POLL_S = 0.3
OUT_OF_MEMORY = "It ran out of memory. Use shorter prompts or answers, a smaller tree, or more GPUs."
DISK_FAILURE = "No space left on device|Disk quota exceeded"
_ending = threading.Lock()


def main(run_id: int) -> NoReturn:
    secrets, stamps = json.loads(sys.stdin.readline() or "[{}, {}]")
    reporter = StoreReporter(run_id, secrets, stamps)
    # While one connection stays open, SQLite does not flush its log after every record.
    with _ending_on_failure(reporter), database():
        runs.join_run(run_id)
        _in_background(reporter, _watch_for_stop, run_id, stamps)
        _in_background(reporter, _watch_starter, run_id)
        _wait_for_devices(run_id, reporter)
        runs.begin_run(run_id)
        _work(run_id, reporter)
        require_unchanged(stamps)
        _end(run_id, Status.FINISHED)


@contextmanager
def _ending_on_failure(reporter: StoreReporter) -> Iterator[None]:
    """Whatever fails, in whichever thread, ends the run with its cause."""
    try:
        yield
    except Exception as error:
        change = first_change(reporter.stamps)  # It explains any error that follows from it.
        with suppress(LensError, OSError):
            if not isinstance(error, LensError):
                traceback.print_exc()
            elif isinstance(error, InputError) and not isinstance(error, StoreError) and not change:
                reporter.fact("bad_input", True)
        _end(reporter.run_id, Status.FAILED, change or _cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, LensError):
        return str(error)
    cause = f"{type(error).__name__}: {str(error).strip()[:600]}"
    if re.search(DISK_FAILURE, cause):
        return f"A disk is full. Free some space, or clear the traces. {cause}"
    return f"{OUT_OF_MEMORY} {cause}" if re.search(MEMORY_FAILURE, cause) else cause


def _in_background(reporter: StoreReporter, work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=_ending_on_failure(reporter)(work), args=arguments, daemon=True).start()


def _work(run_id: int, reporter: StoreReporter) -> None:
    is_benchmark = runs.load_run(run_id).kind == BENCHMARK
    request = (BenchRequest if is_benchmark else CalibrationRequest).model_validate_json(runs.load_request(run_id))
    reporter.stage("Starting")
    if isinstance(request, BenchRequest):
        reporter.fact("command", repeating_command(request, runs.run_folder(run_id)))
        reporter.fact("engine", request.engine.label)
    if not request.urls:  # Even a loopback URL may be a tunnel, so this machine never speaks for a running server.
        request, gpus = claim(request, reporter)
        reporter.fact("hardware", describe_hardware(gpu.name for gpu in gpus))
        _in_background(reporter, _record_telemetry, run_id, gpus)
    if isinstance(request, BenchRequest):
        run_benchmark(request, reporter)
        results = load_results(run_id)
        reporter.fact("figures", results.figures)
        reporter.fact("best_figures", results.best_figures)  # For listing runs without reading their records.
        if verdict := diagnosis(results):
            reporter.note(verdict)
    else:
        from dflash_core.calibrate.calibration import calibrate  # Loads torch.

        reporter.fact(
            "calibration", calibrate(request, *open_requested_pair(request), reporter).model_dump(mode="json")
        )
    if not (isinstance(request, BenchRequest) and request.engine.is_server):
        from dflash_core.decode.machine import used_gpu_names

        # A job whose trace was already recorded may not have needed every card that it was given.
        reporter.fact("hardware", describe_hardware(used_gpu_names()))


def _record_telemetry(run_id: int, gpus: list[Gpu]) -> None:
    for sample in samples(gpus):
        runs.add_entry(run_id, SAMPLE, sample.model_dump_json())


def _wait_for_devices(run_id: int, reporter: StoreReporter) -> None:
    """First come, first served, among the jobs that share a device."""
    devices = {name for name in runs.load_run(run_id).holds if name.startswith(DEVICE)}
    while ahead := [run.id for run in runs.active_runs() if run.id < run_id and devices & set(run.holds)]:
        reporter.stage(f"Queued behind run {', '.join(map(str, ahead))}, on the same device")
        time.sleep(POLL_S)


def _watch_for_stop(run_id: int, stamps: Stamps) -> None:
    while not runs.load_run(run_id).stop_requested:
        require_unchanged(stamps)
        time.sleep(POLL_S)
    _end(run_id, Status.STOPPED)


def _watch_starter(run_id: int) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    _end(run_id, Status.INTERRUPTED, "The dashboard or command that started it has ended.")


def _end(run_id: int, status: Status, error: str | None = None) -> NoReturn:
    """Children go first, so that the next job finds the devices free."""
    with _ending:
        kill_all(psutil.Process().children(recursive=True))
        is_written = False
        try:
            is_written = runs.end_run(run_id, status, error)
            sys.stdout.flush()
        finally:
            os._exit(0 if is_written else COULD_NOT_WRITE)


if __name__ == "__main__":
    main(int(sys.argv[1]))
