"""A calibration as a kind of job."""

from typing import Any

from dflash_core.calibration.request import CalibrationRequest, require_calibratable
from dflash_core.calibration.results import CALIBRATION_KIND, CalibrationRun
from dflash_core.calibration.shared import calibration_report
from dflash_core.jobs.devices import MemoryDemand
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.tracing import require_traceable, tracing_demand
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.runs.contender import open_contenders, open_first_drafter
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.stored import about_run
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run
from dflash_core.store.runs import load_run


class CalibrationKind(JobKind[CalibrationRequest, CalibrationRun]):
    name = CALIBRATION_KIND

    def needs(self, request: CalibrationRequest) -> Needs:
        return Needs(request.locations, uses_traces=True, gpus=request.gpus)

    def memory_demand(self, request: CalibrationRequest, opened: Opener = open_model) -> MemoryDemand:
        return tracing_demand(request, open_contenders(request, opened))

    def check(self, request: CalibrationRequest) -> None:
        pair, config = open_first_drafter(request)
        require_calibratable(pair, config)
        require_traceable(request, pair.target.checkpoint)

    def result(self, run_id: int) -> CalibrationRun:
        return CalibrationRun(load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        found = CalibrationRun(run).found
        return RunListing("Calibration", KeyFigures(acceptance_length=found.after.value if found else None))

    def report(self, run: Run) -> Report:
        return calibration_report(CalibrationRun(run))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        found = stored.identified
        return about_run(stored.run, stored.request if details else None) | {
            "outcome": found.outcome if found else None,
            "verdict": found.verdict if found else None,
            "results": [result.model_dump(mode="json") for result in found.results] if found else [],
            "config": found.applied_to(stored.starting_config).document if found and found.is_trusted else None,
        }


CALIBRATION = CalibrationKind()
