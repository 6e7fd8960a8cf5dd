"""Start a job in a worker process, and record the cause if that process dies."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from dflash_core.checkpoint.stamps import Stamps, first_change, weight_stamps
from dflash_core.errors import InputError
from dflash_core.hosts import is_loopback
from dflash_core.measure.gpus import visible_gpus
from dflash_core.pair.pair import open_model
from dflash_core.settings import API_KEY
from dflash_core.store import runs, traces
from dflash_core.store.home import data_folder
from dflash_core.workload.request import JobRequest

DEVICE = "device:"
LOG_TAIL_BYTES = 20_000
COULD_NOT_WRITE = os.EX_IOERR
"""The exit status of a worker that could not record its own end."""


def start_job(kind: str, request: JobRequest, secrets: Mapping[str, str] | None = None) -> int:
    """Queue a job and return its run's id. `secrets` reach the worker through a pipe and are stored nowhere."""
    holds = [
        *(DEVICE + name for name in _devices(request)),
        *request.locations,
        *[traces.TRACES_RESOURCE] * request.uses_traces,
    ]
    stamps = {} if request.urls else weight_stamps(map(open_model, request.locations))
    run_id = runs.create_run(kind, request.drafter, request.target, request.model_dump_json(), holds)
    try:
        runs.run_folder(run_id).mkdir(parents=True, exist_ok=True)
        with runs.log_path(run_id).open("wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "dflash_core.jobs.worker", str(run_id)],
                stdin=subprocess.PIPE,  # Held open: the worker ends when it closes, however this process goes.
                stdout=log,
                stderr=log,
                bufsize=0,
                env={k: v for k, v in os.environ.items() if k != API_KEY},
                start_new_session=True,
            )
    except OSError as error:
        runs.end_run(run_id, runs.Status.FAILED, f"The worker could not be started: {error.strerror}.")
        return run_id
    threading.Thread(target=_attend, args=(run_id, worker, dict(secrets or {}), stamps), daemon=True).start()
    return run_id


def stop_job(run_id: int, patience_s: float = 15) -> None:
    """Ask the worker to stop, and wait until it has."""
    runs.request_stop(run_id)
    deadline = time.monotonic() + patience_s
    while runs.load_run(run_id).is_active and time.monotonic() < deadline:
        time.sleep(0.1)


def log_tail(run_id: int) -> str:
    try:
        with runs.log_path(run_id).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return log.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _devices(request: JobRequest) -> list[str]:
    """A server on loopback may be using this machine's devices, so a job that measures it holds those too."""
    if request.urls and not any(is_loopback(urlsplit(url).hostname or "") for url in request.urls):
        return request.urls
    gpus = visible_gpus()
    if missing := sorted(set(request.gpus) - {gpu.index for gpu in gpus}):
        numbers = ", ".join(str(gpu.index) for gpu in gpus) or "none"
        raise InputError(f"There is no GPU {missing[0]} that NVML can read: this machine shows {numbers}.")
    return request.urls + ([gpu.uuid for gpu in gpus if gpu.index in request.gpus or not request.gpus] or ["cpu"])


def _attend(run_id: int, worker: "subprocess.Popen[bytes]", secrets: dict[str, str], stamps: Stamps) -> None:
    with worker:
        try:
            if worker.stdin:
                worker.stdin.write(json.dumps([secrets, stamps]).encode() + b"\n")
        except BrokenPipeError:
            pass
        code = worker.wait()
    if code:
        cause = first_change(stamps) or _cause_of_death(run_id, code)  # A mapped file that shrinks is a bus error.
        while not runs.end_run(run_id, runs.Status.FAILED, cause):  # Other processes' jobs wait for this.
            time.sleep(1)


def _cause_of_death(run_id: int, code: int) -> str:
    if code == COULD_NOT_WRITE:
        return f"The run could not be written to {data_folder()}. Is that disk full? Free some space."
    if code == -signal.SIGKILL:
        return "The worker was killed (SIGKILL). Most often that is the system running out of memory."
    how = f"on a signal ({signal.strsignal(-code)})" if code < 0 else f"with exit status {code}"
    last_line = log_tail(run_id).rpartition("\n")[2]
    return f"The worker died {how}." + (f" Its last words: {last_line[:300]}" if last_line else "")
