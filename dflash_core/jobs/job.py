"""A handle to a job that was started."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dflash_core.checkpoint.files import Progress
from dflash_core.errors import InputError, LensError, RunError
from dflash_core.jobs.kind import JobKind
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status

POLL_S = 0.25
STOP_PATIENCE_S = 15

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job(Generic[Result]):
    kind: JobKind[Any, Result]
    run_id: int

    def wait(
        self,
        progress: Progress,
        note: Callable[[str], None] = lambda _text: None,
        each_poll: Callable[[], None] = lambda: None,
    ) -> Run:
        """Wait until the job ends. Ctrl-C, or an error in a callback, stops the job and is then raised again."""
        reported, notes_said = None, 0
        try:
            while True:
                run = runs.load_run(self.run_id)
                for text in run.facts.notes[notes_said:]:
                    note(text)
                notes_said = len(run.facts.notes)
                each_poll()
                if not run.is_active:
                    return run
                if run.progress.stage and run.progress != reported:
                    progress(run.progress.stage, run.progress.fraction)
                    reported = run.progress
                time.sleep(POLL_S)
        except BaseException:
            with suppress(LensError):
                self.stop()
            raise

    def stop(self) -> None:
        """Ask the worker to stop, and wait until it has. What it recorded is kept."""
        runs.request_stop(self.run_id)
        deadline = time.monotonic() + STOP_PATIENCE_S
        while runs.load_run(self.run_id).is_active and time.monotonic() < deadline:
            time.sleep(0.1)

    def result(self) -> Result:
        return self.kind.result(self.run_id)


def require_finished(run: Run) -> None:
    if run.is_bad_input:
        raise InputError(run.error or "")
    if run.status is not Status.FINISHED:
        raise RunError(f"Run {run.id} {run.status}. {run.error or ''} Its log is {runs.log_path(run.id)}")
