"""An adaptation as a kind of job."""

from typing import Any

from dflash_core.adapting.request import AdaptRequest, require_adaptable
from dflash_core.adapting.results import AdaptRun
from dflash_core.adapting.shared import adaptation_report
from dflash_core.jobs.devices import MemoryDemand
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.tracing import tracing_demand
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.stored import about_run
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run
from dflash_core.store.runs import load_run


class AdaptKind(JobKind[AdaptRequest, AdaptRun]):
    name = "adaptation"

    def needs(self, request: AdaptRequest) -> Needs:
        return Needs(request.locations, uses_traces=True, gpus=request.gpus)

    def memory_demand(self, request: AdaptRequest, opened: Opener = open_model) -> MemoryDemand:
        return tracing_demand(request, open_contenders(request, opened))

    def check(self, request: AdaptRequest) -> None:
        require_adaptable(request)

    def result(self, run_id: int) -> AdaptRun:
        return AdaptRun(load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        found = AdaptRun(run).facts.adaptation
        job = f"Adaptation, {found.outcome}" if found else "Adaptation"
        return RunListing(job, KeyFigures(acceptance_length=found.own.after.estimate.value if found else None))

    def report(self, run: Run) -> Report:
        return adaptation_report(AdaptRun(run))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        return about_run(stored.run, stored.request if details else None) | stored.as_json()


ADAPTATION = AdaptKind()
