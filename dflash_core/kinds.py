"""The one list of kinds of job."""

from typing import Any

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.benchmark.kind import BENCHMARK, BenchmarkKind
from dflash_core.benchmark.results import Results
from dflash_core.calibration.kind import CALIBRATION
from dflash_core.checkup.kind import CHECKUP
from dflash_core.choosing.kind import CHOICE
from dflash_core.errors import InputError
from dflash_core.jobs.kind import JobKind
from dflash_core.monitoring.kind import MONITOR
from dflash_core.runs.stored import about_run
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run
from dflash_core.store.runs import load_run, recent_runs
from dflash_core.training.kind import TRAINING
from dflash_core.weights.kind import WEIGHTS

KINDS: list[JobKind[Any, Any]] = [BENCHMARK, CHOICE, CALIBRATION, TRAINING, WEIGHTS, ADAPTATION, MONITOR, CHECKUP]


def job_kind(name: str) -> JobKind[Any, Any]:
    return next(kind for kind in KINDS if kind.name == name)


def is_benchmark(run: Run) -> bool:
    """True for a benchmark or a choice, which have the same records."""
    return isinstance(job_kind(run.kind), BenchmarkKind)


def load_results(run_id: int, earlier: Results | None = None) -> Results:
    """A benchmark or a choice. With `earlier` results of the same run, only what is new is read."""
    run = load_run(run_id)
    if not isinstance(kind := job_kind(run.kind), BenchmarkKind):
        raise InputError(f"{run.title} is a {run.kind}, not a benchmark.")
    results: Results = kind.result(run_id, earlier)
    return results


def shared_report(run_id: int) -> Report:
    run = load_run(run_id)
    return job_kind(run.kind).report(run)


def run_list() -> list[dict[str, Any]]:
    """As JSON, newest first."""
    listed = [(run, job_kind(run.kind).listing(run)) for run in recent_runs()]
    return [
        about_run(run, None)
        | {"id": run.id, "created": run.created, "job": listing.job, "drafter": run.drafter, "target": run.target}
        | listing.figures.model_dump()
        for run, listing in listed
    ]
