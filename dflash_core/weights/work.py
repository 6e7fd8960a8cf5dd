"""Reading a checkpoint's values, in a worker."""

from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.pair import open_model
from dflash_core.weights.report import read_values
from dflash_core.weights.request import WeightsFacts, WeightsRequest


def run(request: WeightsRequest, reporter: StoreReporter) -> None:
    reporter.add_facts(WeightsFacts(versions=request.versions()))
    against = open_model(request.against) if request.against else None
    reporter.add_result(read_values(open_model(request.checkpoint), reporter.stage, against, request.layers))


WORK = Work(WeightsRequest, run)
