"""Reading a checkpoint's values, alone or beside another's. A finished run is reused until a file changes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dflash_core.errors import InputError
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.review.runnable import require_weights
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.stored import about_run
from dflash_core.runs.tables import measured_columns
from dflash_core.sharing.report import Report, Section
from dflash_core.sharing.sections import findings_section, report_of, scrubber_for
from dflash_core.store import runs
from dflash_core.store.run_record import RESULT, Run, Status
from dflash_core.weights.report import WeightsReport
from dflash_core.weights.request import WeightsFacts, WeightsRequest
from dflash_core.weights.rows import cells


@dataclass(frozen=True)
class WeightsRun:
    run: Run

    @cached_property
    def request(self) -> WeightsRequest:
        return WeightsRequest.model_validate_json(runs.load_request(self.run.id))

    @cached_property
    def report(self) -> WeightsReport | None:
        """The result, or None until the run has finished."""
        stored = runs.entries(self.run.id, RESULT) if self.run.status is Status.FINISHED else []
        return WeightsReport.model_validate_json(stored[0]) if stored else None


def cached_run(request: WeightsRequest, opened: Opener = open_model) -> Run | None:
    """The latest run of this request, unless a file has changed since."""
    run = runs.latest_with_request(WEIGHTS.name, request.model_dump_json())
    versions = WeightsFacts.model_validate_json(run.facts_json).versions if run else None
    return run if run and (not versions or versions == request.versions(opened)) else None


def have_files_changed(run: Run, opened: Opener = open_model) -> bool:
    versions = WeightsFacts.model_validate_json(run.facts_json).versions
    try:
        return bool(versions) and versions != WeightsRun(run).request.versions(opened)
    except InputError:
        return True


def weights_report(stored: WeightsRun) -> Report:
    found, scrub = stored.report, scrubber_for(stored.run, locations=stored.request.locations)
    if found is None:
        return report_of(stored.run, [], [], scrub)
    tensors = Section("Tensors", rows=measured_columns(list(map(cells, found.tensors))))
    return report_of(stored.run, [found.verdict], [findings_section("Findings", found.findings, scrub), tensors], scrub)


class WeightsKind(JobKind[WeightsRequest, WeightsRun]):
    name = "weights"

    def needs(self, request: WeightsRequest) -> Needs:
        return Needs(request.locations, waits_for_devices=False)

    def check(self, request: WeightsRequest) -> None:
        require_weights(*map(open_model, request.locations))

    def result(self, run_id: int) -> WeightsRun:
        return WeightsRun(runs.load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        return RunListing("Weights", KeyFigures())

    def report(self, run: Run) -> Report:
        return weights_report(WeightsRun(run))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        report = stored.report
        return about_run(stored.run, stored.request if details else None) | {
            "findings": [each.as_json() | {"tensors": each.tensors} for each in report.findings] if report else [],
            "tensors": [row.as_json() for row in report.tensors] if report else [],
            "is_duplicate": report.is_duplicate if report else None,
        }


WEIGHTS = WeightsKind()
