"""A benchmark in its worker."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from dflash_core.benchmark.diagnosis import diagnosis
from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.repeat import bench_words, repeating_command
from dflash_core.benchmark.request import BenchRequest, benchmark_demand
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.server.passes import ServerBenchmark
from dflash_core.engines.registry import BUILTIN, REPLAY, engine_named
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.tracing import with_trace_source
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.records import Record
from dflash_core.runs.reporter import Reporter
from dflash_core.store.run_record import Status


def measured_records(request: BenchRequest, reporter: Reporter) -> Iterator[Record]:
    """One for each prompt and way of decoding. Only the engines that run in this process load torch."""
    engine = engine_named(request.engine)
    if isinstance(engine, ServerEngine):
        passes = ServerBenchmark(engine, request, reporter)
        yield from passes.attached() if request.url else passes.launched(open_contenders(request))
        return

    from dflash_core.benchmark.decoding import decoded_records
    from dflash_core.benchmark.replaying import replayed_records

    measure = replayed_records if engine.uses_traces else decoded_records
    with (REPLAY if engine.uses_traces else BUILTIN).suggesting_alternatives():
        yield from measure(request, open_contenders(request), reporter)


def benchmark_work(
    results_type: type[Results],
    first_words: Callable[[BenchRequest], list[str]],
    measure: Callable[[BenchRequest, StoreReporter], Iterator[Record]] = measured_records,
) -> Work[BenchRequest]:
    """`first_words` gives the start of the command that repeats a run."""

    def describe(request: BenchRequest, reporter: StoreReporter) -> None:
        command = repeating_command(first_words(request), request, reporter.folder)
        reporter.add_facts(BenchFacts(command=command, engine=engine_named(request.engine).label))

    def run(request: BenchRequest, reporter: StoreReporter) -> None:
        for record in measure(request, reporter):
            reporter.record(record)
        results = results_type.read(reporter.run_id, reporter)
        results = replace(results, run=replace(results.run, status=Status.FINISHED))
        reporter.add_facts(BenchFacts(best_figures=results.best_figures, best_contender=results.best_contender))
        if request.replay_run is not None:
            _diagnose(results, request.replay_run, reporter)

    return Work(BenchRequest, run, benchmark_demand, describe, _settle)


def _settle(request: BenchRequest, reporter: StoreReporter) -> BenchRequest:
    return with_trace_source(request, reporter) if engine_named(request.engine).uses_traces else request


def _diagnose(replayed: Results, server_run: int, reporter: StoreReporter) -> None:
    try:
        verdict = diagnosis(replayed, Results.read(server_run, reporter))
    except InputError:
        verdict = f"Run {server_run} was deleted meanwhile, so this replay is compared with nothing."
    if verdict:
        reporter.note(verdict)


WORK = benchmark_work(Results, bench_words)
