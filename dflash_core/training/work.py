"""A training job in its worker. It takes its devices itself, and only while it scores."""

from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.tracing import with_trace_source
from dflash_core.runs.request import ANSWERS_FROM_FILE_NOTE
from dflash_core.training.follower import Follower
from dflash_core.training.records import TrainingRequest


def run(request: TrainingRequest, reporter: StoreReporter) -> None:
    if request.answers_from_file:
        reporter.note(ANSWERS_FROM_FILE_NOTE)
    Follower(request, reporter).run()


WORK = Work(TrainingRequest, run, settle=with_trace_source)
