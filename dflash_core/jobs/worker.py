"""The process that runs one job: `python -m dflash_core.jobs.worker RUN_ID`. No other process loads torch."""

import gc
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from dflash_core import hub_kernels
from dflash_core.checkpoint.stamps import require_unchanged
from dflash_core.checkpoint.values import require_finite
from dflash_core.engines.server.launcher import MEMORY_FAILURE
from dflash_core.errors import ActivationError, LensError
from dflash_core.hardware.gpus import Gpu
from dflash_core.hardware.telemetry import samples
from dflash_core.jobs.claim import claim_devices, report_used_devices
from dflash_core.jobs.kind import COULD_NOT_WRITE, Handover, Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.runs.request import BaseRequest
from dflash_core.store.run_record import Status

POLL_S = 0.3
OUT_OF_MEMORY = "It ran out of memory. Use shorter prompts or answers, a smaller tree, or more GPUs."
DISK_FAILURE = "No space left on device|Disk quota exceeded"
_ending = threading.Lock()


def main(run_id: int) -> NoReturn:
    gc.set_threshold(50_000)  # At Python's 700, a sixth of the time to import torch goes to collecting nothing.
    handover = Handover.model_validate_json(sys.stdin.readline())
    hub_kernels.forbid_hub_kernels_unless_allowed()
    reporter = StoreReporter(run_id, handover.api_key, handover.stamps)
    with _ending_on_failure(reporter), reporter.joined() as request_json:
        _in_background(reporter, _watch_for_stop, reporter)
        _in_background(reporter, _watch_starter, reporter)
        reporter.wait_in_queue()
        reporter.begin()
        reporter.stage("Starting")
        work: Work[Any] = import_module(handover.work_module).WORK
        _do(work, work.request_type.model_validate_json(request_json), reporter)
        require_unchanged(reporter.stamps)
        _exit(partial(reporter.end, Status.FINISHED))


def _do(work: Work[Any], request: BaseRequest, reporter: StoreReporter) -> None:
    work.describe(request, reporter)
    request = work.settle(request, reporter)
    if (demand := work.memory_demand(request)) is None:
        work.run(request, reporter)
        return
    planned, gpus = claim_devices(demand, reporter)
    _in_background(reporter, _record_telemetry, reporter, gpus)
    try:
        work.run(planned, reporter)
    except ActivationError:
        require_finite(demand.target.checkpoint, reporter.stage)  # A drafter's weights were checked as they loaded.
        raise
    report_used_devices(demand, reporter)


@contextmanager
def _ending_on_failure(reporter: StoreReporter) -> Iterator[None]:
    """Whatever fails, in whichever thread, ends the run with its cause."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, LensError):
            with suppress(OSError):
                traceback.print_exc()
        _exit(partial(reporter.fail, _cause(error), error))


def _cause(error: Exception) -> str:
    if isinstance(error, LensError):
        return str(error)
    cause = f"{type(error).__name__}: {str(error).strip()[:600]}"
    if isinstance(error, ImportError) and not hub_kernels.are_hub_kernels_allowed():
        return f"{cause} {hub_kernels.ADVICE}"
    # safetensors and torch give these two no error types of their own.
    if re.search(DISK_FAILURE, cause):
        return f"A disk is full. Free some space, or clear the traces. {cause}"
    return f"{OUT_OF_MEMORY} {cause}" if re.search(MEMORY_FAILURE, cause) else cause


def _in_background(reporter: StoreReporter, work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=_ending_on_failure(reporter)(work), args=arguments, daemon=True).start()


def _record_telemetry(reporter: StoreReporter, gpus: list[Gpu]) -> None:
    for sample in samples(gpus):
        reporter.sample(sample)


def _watch_for_stop(reporter: StoreReporter) -> None:
    while not reporter.is_stop_requested():
        require_unchanged(reporter.stamps)
        time.sleep(POLL_S)
    _exit(partial(reporter.end, Status.STOPPED))


def _watch_starter(reporter: StoreReporter) -> None:
    """Standard input closes when the process that started this one ends, however it does."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    _exit(partial(reporter.end, Status.INTERRUPTED, "The dashboard or command that started it has ended."))


def _exit(end_run: Callable[[], bool]) -> NoReturn:
    """The first thread to get here decides how the run ends."""
    with _ending:
        is_written = False
        try:
            is_written = end_run()
            sys.stdout.flush()
        finally:
            os._exit(0 if is_written else COULD_NOT_WRITE)


if __name__ == "__main__":
    main(int(sys.argv[1]))
