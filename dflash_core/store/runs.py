"""Runs, written as they go: whatever ends one, it keeps what it had recorded."""

import json
import shutil
import sqlite3
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import psutil

from dflash_core.errors import InputError
from dflash_core.store.database import database
from dflash_core.store.home import data_folder

_UNFINISHED = "status IN ('queued', 'running')"
_COLUMNS = "id, created, kind, status, drafter, target, holds, processes, stop_requested, progress, facts, error"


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
    progress: dict[str, Any]
    facts: dict[str, Any]
    error: str | None

    @property
    def is_active(self) -> bool:
        return self.status in (Status.QUEUED, Status.RUNNING)

    @property
    def notes(self) -> list[str]:
        """Caveats that belong beside its figures."""
        return list(self.facts.get("notes", []))


def run_folder(run_id: int) -> Path:
    return data_folder("runs", str(run_id))


def log_path(run_id: int) -> Path:
    return run_folder(run_id) / "log.txt"


def scratch_folder(run_id: int) -> Path:
    return run_folder(run_id) / "scratch"


def create_run(kind: str, drafter: str | None, target: str | None, request: str, holds: list[str]) -> int:
    row = (time.time(), kind, Status.QUEUED, drafter, target, request, json.dumps(holds), json.dumps([_identity()]))
    with database() as db:
        columns = "created, kind, status, drafter, target, request, holds, processes"
        return int(db.execute(f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0)


def load_run(run_id: int) -> Run:
    if found := _select("WHERE id = ?", run_id):
        return found[0]
    raise InputError(f"There is no run {run_id} in this data folder.")


def load_request(run_id: int) -> str:
    with database() as db:
        return str(db.execute("SELECT request FROM runs WHERE id = ?", (run_id,)).fetchone()[0])


def recent_runs(limit: int = 500) -> list[Run]:
    return _select("ORDER BY id DESC LIMIT ?", limit)


def latest_run(kind: str, drafter: str | None, target: str | None) -> Run | None:
    found = _select("WHERE kind = ? AND drafter IS ? AND target IS ? ORDER BY id DESC LIMIT 1", kind, drafter, target)
    return found[0] if found else None


def active_runs() -> list[Run]:
    """Oldest first."""
    return [run for run in _select(f"WHERE {_UNFINISHED} ORDER BY id") if run.is_active]


def join_run(run_id: int) -> None:
    """Note that this process works for the run."""
    _update(run_id, "processes = json_insert(processes, '$[#]', json(?))", json.dumps(_identity()))


def begin_run(run_id: int) -> None:
    _update(run_id, "status = ?", Status.RUNNING)


def end_run(run_id: int, status: Status, error: str | None = None) -> None:
    """The first ending stands."""
    _update(run_id, "status = ?, error = ?, ended = ?", status, error, time.time())
    shutil.rmtree(scratch_folder(run_id), ignore_errors=True)


def request_stop(run_id: int) -> None:
    _update(run_id, "stop_requested = 1")


def set_progress(run_id: int, progress: dict[str, Any]) -> None:
    _update(run_id, "progress = ?", json.dumps(progress))


def set_facts(run_id: int, facts: dict[str, Any]) -> None:
    _update(run_id, "facts = ?", json.dumps(facts))


def add_entry(run_id: int, kind: str, body: str) -> None:
    with database() as db:
        db.execute("INSERT INTO entries (run, kind, body) VALUES (?, ?, ?)", (run_id, kind, body))


def entries(run_id: int, kind: str, skip: int = 0) -> list[str]:
    """In the order of their arrival, leaving out the first `skip`."""
    with database() as db:
        query = "SELECT body FROM entries WHERE run = ? AND kind = ? ORDER BY id LIMIT -1 OFFSET ?"
        return [body for (body,) in db.execute(query, (run_id, kind, skip))]


def delete_run(run_id: int) -> None:
    if load_run(run_id).is_active:
        raise InputError(f"Run {run_id} has not ended. Stop it first.")
    with database() as db:
        db.execute("DELETE FROM runs WHERE id = ?", (run_id,))
    shutil.rmtree(run_folder(run_id))


def _update(run_id: int, assignments: str, *values: Any) -> None:
    with database() as db:
        db.execute(f"UPDATE runs SET {assignments} WHERE id = ? AND {_UNFINISHED}", (*values, run_id))


def _select(clause: str, *values: Any) -> list[Run]:
    """A run whose processes have all gone, as after a reboot, is marked as interrupted on the way."""

    def fetch() -> list[Run]:
        with database() as db:
            return [_run(row) for row in db.execute(f"SELECT {_COLUMNS} FROM runs {clause}", values)]

    runs = fetch()
    orphans = [run for run in runs if run.is_active and not any(_lives(*process) for process in run.processes)]
    for run in orphans:
        end_run(run.id, Status.INTERRUPTED, "Its processes were ended from outside, or the machine restarted.")
    return fetch() if orphans else runs


def _run(row: sqlite3.Row) -> Run:
    decoded = {name: json.loads(row[name]) for name in ("holds", "processes", "progress", "facts")}
    decoded |= {"status": Status(row["status"]), "stop_requested": bool(row["stop_requested"])}
    return Run(**dict(row) | decoded)


def _identity() -> list[float]:
    process = psutil.Process()
    return [process.pid, process.create_time()]


def _lives(pid: float, started: float) -> bool:
    """The start time tells a process from a later one with the same id."""
    try:
        process = psutil.Process(int(pid))
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
