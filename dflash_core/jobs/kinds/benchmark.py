"""A benchmark: acceptance and speed of one or more ways of speculating, beside plain decoding."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.registry import benchmark_engine
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind, kind_of
from dflash_core.jobs import report
from dflash_core.jobs.diagnosis import diagnosis
from dflash_core.jobs.drafters import open_contenders, require_mtp, require_other_runnable, require_runnable
from dflash_core.jobs.fit import MemoryDemand, decoding_demand, tracing_demand
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.repeat import repeating_command
from dflash_core.jobs.results import BENCHMARK_KIND, Results, load_results
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.examples import DEMO_PROMPTS, is_demo
from dflash_core.pair.pair import Pair, open_model
from dflash_core.review.runnable import require_weights
from dflash_core.settings import current_settings
from dflash_core.store.runs import Run
from dflash_core.workload.facts import BenchFacts, KeyFigures
from dflash_core.workload.prompt_files.reading import load_prompts
from dflash_core.workload.prompts import SHIPPED_PROMPTS, Prompt
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, Method, given_options, server_root, validated


def default_prompts(pair: Pair | None) -> list[Prompt]:
    return load_prompts(DEMO_PROMPTS if pair and is_demo(pair.drafter.checkpoint) else SHIPPED_PROMPTS)


def benchmark_request(pair: Pair | None, config: Config | None, **options: Any) -> BenchRequest:
    """The form, the command line and the API all build their requests here.

    `options` are BenchRequest's fields. One that is None or an empty list takes its default.
    """
    values = given_options(options)
    if "prompts" not in values:
        values["prompts"] = default_prompts(pair)
    if pair:
        values |= {"drafter": pair.drafter.checkpoint.location, "target": pair.target.checkpoint.location}
    own, asked = config.family.method if config else None, values.get("methods", [Method.DFLASH])
    if config and {own, Method.DFLASH} & set(asked):
        values |= {"config": config.document, "methods": [own if each == Method.DFLASH else each for each in asked]}
    request = validated(BenchRequest, **values)
    benchmark_engine(request.engine).require_suitable(request)
    return request


class Benchmark(JobKind[BenchRequest, Results]):
    name = BENCHMARK_KIND
    request_type = BenchRequest

    def needs(self, request: BenchRequest) -> Needs:
        return Needs(request.locations, benchmark_engine(request.engine).uses_traces, request.urls, request.gpus)

    def memory_demand(self, request: BenchRequest, opened: Callable[[str], Checkpoint] = open_model) -> MemoryDemand:
        engine = benchmark_engine(request.engine)
        return (tracing_demand if engine.uses_traces else decoding_demand)(request, engine, opened)

    def check(self, request: BenchRequest) -> None:
        engine = benchmark_engine(request.engine)
        engine.require_suitable(request)
        if request.url:
            _require_allowed(request.urls)
            return
        if not request.target:
            raise InputError("A benchmark needs a target, or the URL of a running server.")
        require_weights(target := open_model(request.target))
        engine.require_target(target)
        _check_contenders(request, engine)

    def describe(self, request: BenchRequest, reporter: StoreReporter) -> None:
        label = benchmark_engine(request.engine).label
        reporter.add_facts(BenchFacts(command=repeating_command(request, reporter.folder), engine=label))

    def run(self, request: BenchRequest, reporter: StoreReporter) -> None:
        run_benchmark(request, reporter)
        results = reporter.benchmark_results(reporter.run_id)
        best, contender = results.best_figures, results.best_contender
        reporter.add_facts(BenchFacts(figures=results.figures, best_figures=best, best_contender=contender))
        if request.replay_run is None:
            return
        try:
            verdict = diagnosis(results, reporter.benchmark_results(request.replay_run))
        except InputError:
            verdict = f"Run {request.replay_run} was deleted meanwhile, so this replay is compared with nothing."
        if verdict:
            reporter.note(verdict)

    def result(self, run_id: int) -> Results:
        return load_results(run_id)

    def listing(self, run: Run) -> RunListing:
        """A sweep's figures are its best setting's. A run that ended early has those of what it recorded."""
        facts = BenchFacts.model_validate_json(run.facts_json)
        figures, contender = facts.best_figures or KeyFigures(), facts.best_contender
        if not (facts.best_figures or run.is_active):
            figures, contender = _best_from_records(run.id, run.created)
        return RunListing(facts.engine or "Benchmark", figures, facts.served_model, contender)

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        return report.as_json(load_results(run_id), records=details)


BENCHMARK = Benchmark()


def run_benchmark(request: BenchRequest, reporter: Reporter) -> None:
    for record in benchmark_engine(request.engine).records(request, open_contenders(request), reporter):
        reporter.record(record)


@lru_cache(10_000)
def _best_from_records(run_id: int, _created: float) -> tuple[KeyFigures, str | None]:
    results = load_results(run_id)
    return results.best_figures, results.best_contender


def _require_allowed(urls: list[str]) -> None:
    settings = current_settings()
    for url in urls if settings.shared else ():
        if url not in map(server_root, settings.allowed_urls):
            named = ", ".join(settings.allowed_urls) or "none; see --allow-url"
            raise InputError(f"{url} is not among the servers that this dashboard may use ({named}).")


def _check_contenders(request: BenchRequest, engine: BenchmarkEngine) -> None:
    if request.eagle3 in request.other_drafters:
        require_weights(eagle := open_model(request.eagle3 or ""))
        if kind_of(eagle) is not Kind.EAGLE3:
            raise InputError(f"{eagle.name} is not an EAGLE-3 drafter ({kind_of(eagle).label}).")
    contenders = open_contenders(request)
    for each in contenders:
        if each.method.is_in_target:
            require_mtp(each.target, engine)
        elif each.drafter and each.location == request.drafter and request.own_method:
            require_runnable(each.drafter, engine)
        elif each.drafter and not (isinstance(engine, ServerEngine) and engine.takes_as_it_is(each, request)):
            require_other_runnable(each.drafter, engine)
    if request.tree_budgets and not any(each.builds_trees for each in contenders):
        raise InputError("A tree needs drafts that do not depend on each other, which only a DFlash drafter gives.")
    if request.min_confidence and not any(each.rates_drafts for each in contenders):
        raise InputError("A least confidence needs a drafter with a confidence head, as DSpark's may have.")
