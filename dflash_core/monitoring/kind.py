"""A monitor as a kind of job. It holds no device."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dflash_core.benchmark.results import Results
from dflash_core.errors import InputError, LensError
from dflash_core.formatting import join_truncated
from dflash_core.jobs.job import Job
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.launch import restart_job
from dflash_core.monitoring.alerts import Measured, Reference
from dflash_core.monitoring.records import MonitorRequest
from dflash_core.monitoring.results import MonitorRun
from dflash_core.monitoring.shared import monitor_report
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.stored import about_run
from dflash_core.settings import require_allowed_url
from dflash_core.sharing.report import Report
from dflash_core.store import runs
from dflash_core.store.run_record import Run, Status


class MonitorKind(JobKind[MonitorRequest, MonitorRun]):
    name = "monitor"

    def needs(self, request: MonitorRequest) -> Needs:
        return Needs([], urls=request.urls, waits_for_devices=False)

    def check(self, request: MonitorRequest) -> None:
        for url in request.urls:
            require_allowed_url(url)

    def result(self, run_id: int) -> MonitorRun:
        return MonitorRun(runs.load_run(run_id))

    def listing(self, run: Run) -> RunListing:
        stored, figures = MonitorRun(run), KeyFigures()
        with suppress(InputError):
            figures = KeyFigures(acceptance_length=stored.overall.acceptance_length)
        return RunListing("Monitor", figures, join_truncated(stored.request.urls, 2))

    def report(self, run: Run) -> Report:
        return monitor_report(MonitorRun(run))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        stored = self.result(run_id)
        found = about_run(stored.run, stored.request if details else None) | stored.as_json()
        if details:
            found["points"] = [
                {"at": at, "replica": replica} | {name: getattr(counts, name) for name in counts.__slots__}
                for at, replica, counts in stored.history.all_points()
            ]
        return found


MONITOR = MonitorKind()


def monitor_request(urls: Sequence[str], against: Results | None, **options: Any) -> MonitorRequest:
    """`options` are MonitorRequest's fields; None takes the default."""
    if not urls:
        raise InputError("Give the address of at least one server.", "--url")
    return validated(MonitorRequest, urls=urls, reference=against and reference_of(against), **given_options(options))


def reference_of(results: Results) -> Reference:
    """Only a server's own timings say where that server breaks even."""
    best = results.best.variant.contender if results.best else None
    settings = [
        Measured(
            drafts=each.variant.drafts or len(each.by_position),
            concurrency=each.variant.concurrency,
            acceptance_length=length.value,
            margin=length.margin or 0,
            break_even=each.break_even if results.engine.is_server else None,
        )
        for each in results.summaries
        if each.variant.contender == best and not each.variant.tree_budget and (length := each.acceptance_length)
    ]
    if not settings:
        raise InputError(f"{results.run.title} measured no acceptance length to compare with.", "--against")
    return Reference(run=results.run.id, settings=settings)


def resume_monitors() -> list[Job[MonitorRun]]:
    """Those that the dashboard ran when it ended. One whose addresses are no longer allowed stays as it is."""
    resumed = []
    for run in runs.runs_of(MONITOR.name, None):
        if run.status is Status.INTERRUPTED and (request := MonitorRun(run).request).is_dashboards:
            with suppress(LensError):
                resumed.append(restart_job(MONITOR, run.id, request))
    return resumed
