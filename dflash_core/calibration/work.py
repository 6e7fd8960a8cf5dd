"""A calibration in its worker."""

from dflash_core.calibration.request import CalibrationRequest, unused_prompts_note
from dflash_core.calibration.verdict import CalibrationFacts
from dflash_core.engines.registry import REPLAY
from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.tracing import tracing_demand, with_trace_source
from dflash_core.runs.contender import open_contenders, open_first_drafter


def run(request: CalibrationRequest, reporter: StoreReporter) -> None:
    from dflash_core.calibration.calibrate import calibrate  # Loads torch, once the worker has its devices.

    if note := unused_prompts_note(request):
        reporter.note(note)
    with REPLAY.suggesting_alternatives():
        found = calibrate(request, *open_first_drafter(request), reporter)
    reporter.add_facts(CalibrationFacts(calibration=found))


WORK = Work(
    CalibrationRequest, run, lambda request: tracing_demand(request, open_contenders(request)), settle=with_trace_source
)
