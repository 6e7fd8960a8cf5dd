"""The space that recorded traces take. They are a cache: clearing them loses only time."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, plural
from dflash_core.settings import current_settings, variable
from dflash_core.store import runs
from dflash_core.store.database import StoreError
from dflash_core.store.home import data_folder

TRACES_RESOURCE = "traces"


def trace_folder(fingerprint: str) -> Path:
    return data_folder("traces", fingerprint)


def trace_files() -> list[Path]:
    """Every trace file, including the temporary ones that a killed job left."""
    return sorted(data_folder("traces").glob("*/*"))


def traces_size_bytes() -> int:
    return _size_bytes(trace_files())


def _size_bytes(files: Collection[Path]) -> int:
    total = 0
    for path in files:
        with suppress(FileNotFoundError):  # A job may be replacing it.
            total += path.stat().st_size
    return total


def make_room(size_bytes: int, needed: Collection[Path]) -> None:
    """Drop the least recently used files until `size_bytes` more fit, but none that a job may be using."""
    cap, used = current_settings().trace_cap_bytes, traces_size_bytes()
    users = [
        run.created for run in runs.active_runs() if TRACES_RESOURCE in run.holds and run.status is runs.Status.RUNNING
    ]
    in_use_since = min(users, default=float("inf"))
    for path in sorted(trace_files(), key=lambda path: path.stat().st_mtime):
        if used + size_bytes > cap and path not in needed and path.stat().st_mtime < in_use_since:
            used -= path.stat().st_size
            path.unlink()
    if used + size_bytes > cap:
        raise InputError(
            f"This trace needs more than the {human_bytes(cap)} that traces may take. Use fewer prompts or new tokens, "
            f"or raise {variable('trace_cap_gb')}."
        )
    if size_bytes > shutil.disk_usage(data_folder("traces")).free:
        raise InputError("The disk is too full for this trace. Free some space, or clear the traces.")


def clear_traces(files: Collection[Path]) -> str:
    """Delete these of `trace_files`, and return what was done. It needs no free space."""
    with suppress(StoreError):  # A store that cannot even be read has no running job.
        for run in runs.active_runs():
            if TRACES_RESOURCE in run.holds:
                raise InputError(f"Run {run.id} is using the traces. Stop it, or wait until it ends.")
    present = [path for path in files if path.exists()]
    cleared = f"Cleared {describe_traces(present)}."
    for path in present:
        path.unlink(missing_ok=True)
    return cleared


def describe_traces(files: Collection[Path]) -> str:
    return f"{plural(len(files), 'trace file')} of {human_bytes(_size_bytes(files))}"
