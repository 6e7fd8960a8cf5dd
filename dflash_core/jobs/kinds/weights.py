"""Reading a checkpoint's values, alone or beside another's. A finished run serves until a file changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import version_of
from dflash_core.jobs.drafters import Opener
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.report import about_run
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.pair import open_model
from dflash_core.review.runnable import require_weights
from dflash_core.store import runs
from dflash_core.store.facts import RunFacts
from dflash_core.store.runs import Run
from dflash_core.weights.report import WeightsReport, read_values
from dflash_core.workload.facts import KeyFigures
from dflash_core.workload.request import WeightsRequest, validated


class WeightsFacts(RunFacts, frozen=True):
    versions: list[str] = Field(default=[])
    """What `version_of` gave for each checkpoint."""


@dataclass(frozen=True)
class WeightsRun:
    run: Run

    @cached_property
    def request(self) -> WeightsRequest:
        return WeightsRequest.model_validate_json(runs.load_request(self.run.id))

    @cached_property
    def report(self) -> WeightsReport | None:
        """None until it has finished."""
        stored = runs.entries(self.run.id, runs.RESULT) if self.run.status is runs.Status.FINISHED else []
        return WeightsReport.model_validate_json(stored[0]) if stored else None


def weights_request(checkpoint: Checkpoint, against: Checkpoint | None, layers: Sequence[int] = ()) -> WeightsRequest:
    return validated(
        WeightsRequest, drafter=checkpoint.location, against=against and against.location, layers=sorted(set(layers))
    )


def run_that_serves(request: WeightsRequest, opened: Opener = open_model) -> Run | None:
    """The latest run of this request, unless a file has changed since."""
    run = runs.latest_with_request(WEIGHTS.name, request.model_dump_json())
    versions = WeightsFacts.model_validate_json(run.facts_json).versions if run else None
    return run if run and (not versions or versions == _versions(request, opened)) else None


def _locations(request: WeightsRequest) -> list[str]:
    return [location for location in (request.drafter, request.against) if location]


def _versions(request: WeightsRequest, opened: Opener = open_model) -> list[str]:
    return [version_of(opened(location)) for location in _locations(request)]


class WeightsKind(JobKind[WeightsRequest, WeightsRun]):
    name = "weights"
    request_type = WeightsRequest

    def needs(self, request: WeightsRequest) -> Needs:
        return Needs(_locations(request), waits_for_devices=False)

    def check(self, request: WeightsRequest) -> None:
        require_weights(*map(open_model, _locations(request)))

    def run(self, request: WeightsRequest, reporter: StoreReporter) -> None:
        reporter.add_facts(WeightsFacts(versions=_versions(request)))
        own, *other = map(open_model, _locations(request))
        reporter.add_result(read_values(own, reporter.stage, other[0] if other else None, request.layers))

    def result(self, run_id: int) -> WeightsRun:
        return WeightsRun(runs.load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        return RunListing("Weights", KeyFigures())

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        report = stored.report
        return about_run(stored.run, stored.request if details else None) | {
            "findings": [each.as_json() | {"tensors": each.tensors} for each in report.findings] if report else [],
            "tensors": [row.as_json() for row in report.tensors] if report else [],
            "is_duplicate": report.is_duplicate if report else None,
        }


WEIGHTS = WeightsKind()
