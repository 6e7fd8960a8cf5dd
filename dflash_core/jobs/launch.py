"""Start a job in a worker process, and record the cause if that process dies."""

import os
import re
import signal
import subprocess
import sys
import threading
import time

from dflash_core.checkpoint.stamps import first_change, weight_stamps
from dflash_core.errors import InputError
from dflash_core.jobs.devices import device_holds
from dflash_core.jobs.job import Job
from dflash_core.jobs.kind import COULD_NOT_WRITE, Handover, JobKind, Needs, Request, Result
from dflash_core.pair.pair import open_model
from dflash_core.settings import variable
from dflash_core.store import runs, traces
from dflash_core.store.home import data_folder
from dflash_core.store.run_record import Ending, Status

LOG_TAIL_BYTES = 20_000


def start_job(kind: JobKind[Request, Result], request: Request, api_key: str = "", name: str = "") -> Job[Result]:
    """Check a job as far as headers allow, and queue it. `api_key` is for the servers that it attaches to."""
    needs, handover = _checked(kind, request, api_key)
    if demand := kind.memory_demand(request):
        demand.require_fit(demand.plan_when_idle())
    holds = device_holds(needs.urls, needs.gpus) if needs.waits_for_devices else []
    holds += [*needs.checkpoints, traces.TRACES_RESOURCE] if needs.uses_traces else needs.checkpoints
    run_id = runs.create_run(kind.name, request.subject, request.target, request.model_dump_json(), holds)
    if name:
        runs.rename_run(run_id, name)
    _start_worker(run_id, handover)
    return Job(kind, run_id)


def restart_job(kind: JobKind[Request, Result], run_id: int, request: Request, api_key: str = "") -> Job[Result]:
    """Start an ended run's worker again, for a kind whose work goes on from what its run holds."""
    _, handover = _checked(kind, request, api_key)
    if not runs.reopen_run(run_id):
        raise InputError(f"Run {run_id} is going on already.")
    _start_worker(run_id, handover)
    return Job(kind, run_id)


def _checked(kind: JobKind[Request, Result], request: Request, api_key: str) -> tuple[Needs, Handover]:
    kind.check(request)
    needs, api_key = kind.needs(request), api_key.strip()
    if (needs.urls or needs.uses_traces) and not re.fullmatch(r"[!-~]*", api_key):
        raise InputError("The API key has spaces or other characters that a key cannot have. Paste it again.")
    stamps = {} if needs.urls else weight_stamps(map(open_model, needs.checkpoints))
    return needs, Handover(work_module=kind.work_module, api_key=api_key, stamps=stamps)


def _start_worker(run_id: int, handover: Handover) -> None:
    secrets = (variable("api_key"), variable("token"))
    try:
        runs.run_folder(run_id).mkdir(parents=True, exist_ok=True)
        with runs.log_path(run_id).open("wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "dflash_core.jobs.worker", str(run_id)],
                stdin=subprocess.PIPE,  # Held open: the worker ends when it closes, however this process goes.
                stdout=log,
                stderr=log,
                bufsize=0,
                env={name: value for name, value in os.environ.items() if name.upper() not in secrets},
                start_new_session=True,
            )
    except OSError as error:
        runs.end_run(run_id, Ending(Status.FAILED, f"The worker could not be started: {error.strerror}."))
        return
    threading.Thread(target=_supervise, args=(run_id, worker, handover), daemon=True).start()


def log_tail(run_id: int) -> str:
    try:
        with runs.log_path(run_id).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return log.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _supervise(run_id: int, worker: "subprocess.Popen[bytes]", handover: Handover) -> None:
    with worker:
        try:
            if worker.stdin:
                worker.stdin.write(handover.model_dump_json().encode() + b"\n")
        except BrokenPipeError:
            pass
        code = worker.wait()
    if code:
        cause = first_change(handover.stamps) or _cause_of_death(run_id, code)  # A shrinking file is a bus error.
        while not runs.end_run(run_id, Ending(Status.FAILED, cause)):  # Other processes' jobs wait for this.
            time.sleep(1)


def _cause_of_death(run_id: int, code: int) -> str:
    if code == COULD_NOT_WRITE:
        return f"The run could not be written to {data_folder()}. Is that disk full? Free some space."
    if code == -signal.SIGKILL:
        return "The worker was killed (SIGKILL). Most often that is the system running out of memory."
    how = f"on a signal ({signal.strsignal(-code)})" if code < 0 else f"with exit status {code}"
    last_line = log_tail(run_id).rpartition("\n")[2]
    return f"The worker died {how}." + (f" Its log ends with: {last_line[:300]}" if last_line else "")
