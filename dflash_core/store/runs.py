"""Runs, written as they go: whatever ends one, it keeps what it had recorded."""

import json
import shutil
import sqlite3
import time
from collections.abc import Collection
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.store.database import StoreError, database, keep_reserve, retry_on_full_disk
from dflash_core.store.home import data_folder
from dflash_core.store.processes import is_alive, kill_run_processes, own_identity
from dflash_core.store.run_record import DEVICE, Ending, Run, Status

_UNFINISHED = "status IN ('queued', 'running')"
_COLUMNS = (
    "id, created, kind, status, drafter, target, holds, processes, stop_requested, progress AS progress_json, "
    "facts AS facts_json, error, is_bad_input, name"
)
MAX_NAME_LENGTH = 80


_unwritten_endings: dict[Path, Ending] = {}
"""By the run's folder, the endings that this process could not write to the store yet."""


def run_folder(run_id: int) -> Path:
    return data_folder("runs") / str(run_id)


def log_path(run_id: int) -> Path:
    return run_folder(run_id) / "log.txt"


def scratch_folder(run_id: int) -> Path:
    return run_folder(run_id) / "scratch"


def create_run(kind: str, drafter: str | None, target: str | None, request: str, holds: list[str]) -> int:
    row = (time.time(), kind, Status.QUEUED, drafter, target, request, json.dumps(holds), json.dumps([own_identity()]))
    keep_reserve()
    with database() as db:
        columns = "created, kind, status, drafter, target, request, holds, processes"
        return int(db.execute(f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0)


def load_run(run_id: int) -> Run:
    if found := _select("WHERE id = ?", min(run_id, 2**62)):
        return found[0]
    raise InputError(f"There is no run {run_id} in this data folder.")


def load_request(run_id: int) -> str:
    with database() as db:
        return str(db.execute("SELECT request FROM runs WHERE id = ?", (run_id,)).fetchone()[0])


def recent_runs() -> list[Run]:
    """All of them, newest first."""
    return _select("ORDER BY id DESC")


def run_locations() -> list[str]:
    """Every drafter and target that a run names."""
    with database() as db:
        return [
            location for (location,) in db.execute("SELECT drafter FROM runs UNION SELECT target FROM runs") if location
        ]


def latest_run(kind: str, drafter: str | None, target: str | None, finished: bool = False) -> Run | None:
    clause = "WHERE kind = ? AND drafter IS ? AND target IS ?" + (" AND status = 'finished'" if finished else "")
    found = _select(f"{clause} ORDER BY id DESC LIMIT 1", kind, drafter, target)
    return found[0] if found else None


def latest_with_request(kind: str, request: str) -> Run | None:
    found = _select("WHERE kind = ? AND request = ? ORDER BY id DESC LIMIT 1", kind, request)
    return found[0] if found else None


def runs_of(kind: str, target: str | None) -> list[Run]:
    """Oldest first."""
    return _select("WHERE kind = ? AND target IS ? ORDER BY id", kind, target)


def active_runs() -> list[Run]:
    """Oldest first."""
    return [run for run in _select(f"WHERE {_UNFINISHED} ORDER BY id") if run.is_active]


def join_run(run_id: int) -> None:
    """Note that this process works for the run."""
    _update(run_id, "processes = json_insert(processes, '$[#]', json(?))", json.dumps(own_identity()))


def reopen_run(run_id: int) -> bool:
    """Queue an ended run again, as this process's. Returns False if it has not ended."""
    fresh = "status = 'queued', error = NULL, is_bad_input = 0, ended = NULL, stop_requested = 0, processes = ?"
    with database() as db:
        query = f"UPDATE runs SET {fresh} WHERE id = ? AND NOT {_UNFINISHED}"
        return bool(db.execute(query, (json.dumps([own_identity()]), run_id)).rowcount)


def begin_run(run_id: int) -> None:
    _update(run_id, "status = ?", Status.RUNNING)


def take_devices(run_id: int, devices: list[str]) -> list[int]:
    """Hold these, unless other runs hold one or wait for one. Returns those runs."""
    own = load_run(run_id).holds
    active_runs()  # Ends any whose processes are gone.
    with database() as db:
        db.execute("BEGIN IMMEDIATE")
        others = db.execute(f"SELECT id, holds FROM runs WHERE {_UNFINISHED} AND id != ?", (run_id,))
        if not (ahead := [other for other, holds in others if set(devices) & set(json.loads(holds))]):
            db.execute("UPDATE runs SET holds = ? WHERE id = ?", (json.dumps([*own, *devices]), run_id))
    return ahead


def release_devices(run_id: int) -> None:
    _update(run_id, "holds = ?", json.dumps([name for name in load_run(run_id).holds if not name.startswith(DEVICE)]))


def end_run(run_id: int, ending: Ending) -> bool:
    """Record how a run ended, unless it has ended already.

    Returns False if the store cannot be written. This process then tries again whenever it reads the run.
    """
    if (scratch := scratch_folder(run_id)).exists():
        kill_run_processes(scratch)
        shutil.rmtree(scratch, ignore_errors=True)
    ending = _unwritten_endings.get(run_folder(run_id), ending)
    try:
        retry_on_full_disk(
            lambda: _update(run_id, "status = ?, error = ?, is_bad_input = ?, ended = ?", *astuple(ending), time.time())
        )
    except StoreError:
        _unwritten_endings[run_folder(run_id)] = ending
        return False
    _unwritten_endings.pop(run_folder(run_id), None)
    return True


def rename_run(run_id: int, name: str) -> None:
    with database() as db:
        plain = " ".join(name.encode(errors="replace").decode().split())[:MAX_NAME_LENGTH]
        db.execute("UPDATE runs SET name = ? WHERE id = ?", (plain, run_id))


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


def delete_runs(run_ids: Collection[int]) -> str:
    """Delete all of these runs, or none. Returns a message that says so."""
    found = [load_run(run_id) for run_id in run_ids]
    if active := [run.title for run in found if run.is_active]:
        raise InputError(
            f"Nothing was deleted, because this has not ended: {join_truncated(active, 8)}. Stop it first."
        )

    def delete() -> None:
        with database() as db:
            db.executemany("DELETE FROM runs WHERE id = ?", [(run.id,) for run in found])

    retry_on_full_disk(delete)
    for run in found:
        shutil.rmtree(run_folder(run.id), ignore_errors=True)
    return f"Deleted {join_truncated([run.title for run in found], 8)}."


def _update(run_id: int, assignments: str, *values: Any) -> None:
    with database() as db:
        db.execute(f"UPDATE runs SET {assignments} WHERE id = ? AND {_UNFINISHED}", (*values, run_id))


def _select(clause: str, *values: Any) -> list[Run]:
    """Read runs. One whose processes are all gone, as after a reboot, is marked as interrupted."""

    def fetch() -> list[Run]:
        with database() as db:
            return [_run(row) for row in db.execute(f"SELECT {_COLUMNS} FROM runs {clause}", values)]

    runs = retry_on_full_disk(fetch)
    unwritten = {run.id: ending for run in runs if (ending := _unwritten_ending(run))}
    if not unwritten:
        return runs
    for run_id, ending in unwritten.items():
        end_run(run_id, ending)
    return [
        replace(run, **asdict(unwritten[run.id])) if run.is_active and run.id in unwritten else run for run in fetch()
    ]


def _unwritten_ending(run: Run) -> Ending | None:
    if not run.is_active:
        return None
    if any(is_alive(*process) for process in run.processes):
        return _unwritten_endings.get(run_folder(run.id))
    return Ending(Status.INTERRUPTED, "Its processes were ended from outside, or the machine restarted.")


def _run(row: sqlite3.Row) -> Run:
    decoded = {name: json.loads(row[name]) for name in ("holds", "processes")}
    decoded |= {name: bool(row[name]) for name in ("stop_requested", "is_bad_input")} | {
        "status": Status(row["status"])
    }
    return Run(**dict(row) | decoded)
