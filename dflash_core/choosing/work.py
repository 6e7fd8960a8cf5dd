"""A choice in its worker."""

from collections.abc import Iterator

from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.work import benchmark_work, measured_records
from dflash_core.choosing.sweep import Sweep
from dflash_core.choosing.verdict import ChoiceResults
from dflash_core.engines.registry import engine_named
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.records import Record
from dflash_core.runs.request import Method


def choose_words(request: BenchRequest) -> list[str]:
    """The start of a `choose` command for these contenders."""
    methods = {each.method for each in request.contenders if not each.drafter}
    takes_part = {Method.MTP: bool(methods - {Method.NGRAM}), Method.NGRAM: Method.NGRAM in methods}
    switches = [f"--{each}" if is_in else f"--no-{each}" for each, is_in in takes_part.items()]
    return ["choose", *(each.drafter for each in request.contenders if each.drafter), *switches]


def measured(request: BenchRequest, reporter: StoreReporter) -> Iterator[Record]:
    if isinstance(engine := engine_named(request.engine), ServerEngine):
        return Sweep(engine, request, reporter).measured(open_contenders(request))
    return measured_records(request, reporter)


WORK = benchmark_work(ChoiceResults, choose_words, measured)
