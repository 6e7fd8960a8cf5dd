"""Deleting uploads and traces, which a running job may be using."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.store import runs, uploads
from dflash_core.store.database import StoreError
from dflash_core.store.library import forget
from dflash_core.store.traces import TRACES_RESOURCE, describe_traces, trace_files


def remove_from_library(location: str) -> None:
    """Deletes an upload's files. Anything that was only pointed at is forgotten, and never touched."""
    if upload := _stored_upload(location):
        _require_unused(upload)
        uploads.delete_upload(upload)
    forget(location)


def _stored_upload(location: str) -> uploads.Upload | None:
    with suppress(InputError):
        if location.startswith(uploads.SCHEME) and (upload := uploads.upload_at(location)).location == location:
            return upload
    return None


def _require_unused(upload: uploads.Upload) -> None:
    for run in runs.active_runs():
        if any(held.startswith((upload.location, str(upload.folder))) for held in run.holds):
            raise InputError(f"Run {run.id} is using this upload. Stop it, or wait until it ends.")


def clear_traces(files: Collection[Path]) -> str:
    """Delete these of `trace_files`, and return what was done. It needs no free space."""
    with suppress(StoreError):  # A store that cannot even be read has no running job.
        for run in runs.active_runs():
            if TRACES_RESOURCE in run.holds:
                raise InputError(f"Run {run.id} is using the traces. Stop it, or wait until it ends.")
    present = sorted(set(files) & set(trace_files()))
    cleared = f"Cleared {describe_traces(present)}."
    for path in present:
        path.unlink(missing_ok=True)
    return cleared
