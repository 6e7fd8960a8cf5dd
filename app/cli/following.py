"""Waiting for a job from the command line."""

import time

from dflash_core.errors import InputError, RunError
from dflash_core.jobs.launch import stop_job
from dflash_core.store import runs
from dflash_lens.app.cli.output import StagePrinter, say

POLL_S = 0.25


def follow(run_id: int) -> runs.Run:
    """Print the job's progress and notes until it ends. Ctrl-C stops it."""
    printer, said = StagePrinter(), 0

    def look() -> runs.Run:
        nonlocal said
        run = runs.load_run(run_id)
        for note in run.notes[said:]:
            say(f"note: {note}")
        said = len(run.notes)
        return run

    try:
        while (run := look()).is_active:
            if "stage" in run.progress:
                printer(run.progress["stage"], run.progress["fraction"])
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        stop_job(run_id)
        return look()
    return run


def require_finished(run: runs.Run) -> None:
    if run.facts.get("bad_input"):
        raise InputError(run.error)
    if run.status is not runs.Status.FINISHED:
        raise RunError(f"Run {run.id} {run.status}. {run.error or ''} Its log is {runs.log_path(run.id)}")
