"""Waiting for a job from the command line."""

from collections.abc import Callable
from typing import Any

from dflash_core.engines.registry import benchmark_engine
from dflash_core.jobs.job import Job
from dflash_core.measure.telemetry import busy_warning
from dflash_core.store.runs import Run, load_run
from dflash_core.workload.request import BenchRequest
from dflash_lens.app.cli.output import StagePrinter, say


def follow(job: Job[Any], each_poll: Callable[[], None] = lambda: None) -> Run:
    """Print the job's progress and notes until it ends. Ctrl-C stops it, and the command then shows what it has."""
    try:
        return job.wait(StagePrinter(), lambda text: say(f"note: {text}"), each_poll)
    except KeyboardInterrupt:
        return load_run(job.run_id)


def warn_before_benchmark(request: BenchRequest) -> None:
    restarts = benchmark_engine(request.engine).restart_warning(request)
    for warning in filter(None, (restarts, None if request.url else busy_warning(request.gpus))):
        say(f"note: {warning}")
