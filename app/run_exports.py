"""Stored runs as files, for the Runs page and for `runs export`."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from dflash_core.jobs import report
from dflash_core.jobs.kinds.registry import job_kind
from dflash_core.jobs.results import load_results
from dflash_core.spreadsheet import to_csv
from dflash_core.store.runs import load_run
from dflash_lens.app.html_report import html_report


@dataclass(frozen=True)
class Export:
    label: str
    mime: str
    make: Callable[[list[int]], str]
    """From run ids to the file's text."""


def _json(run_ids: list[int]) -> str:
    return json.dumps([job_kind(load_run(run_id).kind).as_json(run_id, details=True) for run_id in run_ids]) + "\n"


def _csv(run_ids: list[int]) -> str:
    return to_csv([row for run_id in run_ids for row in report.request_rows(load_results(run_id))])


EXPORTS = {
    "json": Export("JSON", "application/json", _json),
    "csv": Export("CSV", "text/csv", _csv),
    "html": Export("HTML report", "text/html", lambda run_ids: html_report(list(map(load_results, run_ids)))),
}
"""By file suffix."""
