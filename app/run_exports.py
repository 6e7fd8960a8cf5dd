"""Stored runs as files, for the Runs page and for `runs export`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

from dflash_core.benchmark import report
from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.benchmark.results import Results
from dflash_core.choosing.kind import CHOICE
from dflash_core.errors import InputError
from dflash_core.kinds import is_benchmark, job_kind, load_results
from dflash_core.spreadsheet import to_csv
from dflash_core.store.runs import load_run
from dflash_core.training.kind import TRAINING
from dflash_core.training.results import TrainingRun, checkpoint_rows, load_training
from dflash_lens.app.html_report import html_report

TABULAR_KINDS = (BENCHMARK.name, CHOICE.name, TRAINING.name)


@dataclass(frozen=True)
class Export:
    label: str
    mime: str
    make: Callable[[list[int]], str]
    """From run ids to the file's text."""
    kinds: tuple[str, ...] | None = None
    """The kinds of run that it takes, if not all."""


def _json(run_ids: list[int]) -> str:
    return json.dumps([job_kind(load_run(run_id).kind).as_json(run_id, details=True) for run_id in run_ids]) + "\n"


def _tabular(run_ids: list[int]) -> tuple[list[Results], list[TrainingRun]]:
    """The benchmarks and the training runs. Any other kind is refused."""
    chosen = list(map(load_run, run_ids))
    if others := [f"{run.title} is a {run.kind}" for run in chosen if run.kind not in TABULAR_KINDS]:
        raise InputError(f"{others[0]} run, which is exported as JSON only.")
    return (
        [load_results(run.id) for run in chosen if is_benchmark(run)],
        [load_training(run.id) for run in chosen if run.kind == TRAINING.name],
    )


def _csv(run_ids: list[int]) -> str:
    """A row for each request of a benchmark, and for each checkpoint of a training run."""
    benchmarks, trainings = _tabular(run_ids)
    rows = [*chain(*map(report.request_rows, benchmarks), *map(checkpoint_rows, trainings))]
    columns = dict.fromkeys(name for row in rows for name in row)
    return to_csv([columns | row for row in rows])


EXPORTS = {
    "json": Export("JSON", "application/json", _json),
    "csv": Export("CSV", "text/csv", _csv, TABULAR_KINDS),
    "html": Export("HTML report", "text/html", lambda run_ids: html_report(*_tabular(run_ids)), TABULAR_KINDS),
}
"""By file suffix."""
