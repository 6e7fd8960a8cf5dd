"""A benchmark as a kind of job: building its request, checking that, and reading its run."""

from functools import lru_cache
from typing import Any, TypeVar

from dflash_core.benchmark import report
from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.long_prompts import USUAL_PROMPTS_A_LENGTH, with_long_prompts
from dflash_core.benchmark.request import BenchRequest, benchmark_demand
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.shared import benchmark_report
from dflash_core.config.config import Config
from dflash_core.engines.registry import engine_named
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.jobs.devices import MemoryDemand
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.jobs.tracing import require_traceable
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import ConfiguredPair, Pair, open_model
from dflash_core.prompts.given import default_prompts
from dflash_core.review.runnable import require_weights
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.records import KeyFigures
from dflash_core.runs.request import TraceSource
from dflash_core.settings import require_allowed_url
from dflash_core.sharing.report import Report
from dflash_core.store import runs
from dflash_core.store.run_record import Run

AnyResults = TypeVar("AnyResults", bound=Results)


class BenchmarkKind(JobKind[BenchRequest, AnyResults]):
    name = "benchmark"

    def __init__(self, results_type: type[AnyResults]) -> None:
        self.results_type = results_type

    def needs(self, request: BenchRequest) -> Needs:
        return Needs(request.locations, engine_named(request.engine).uses_traces, request.urls, request.gpus)

    def memory_demand(self, request: BenchRequest, opened: Opener = open_model) -> MemoryDemand | None:
        return benchmark_demand(request, opened)

    def check(self, request: BenchRequest) -> None:
        require_consistent(request)
        if request.url:
            for url in request.urls:
                require_allowed_url(url)
            return
        engine = engine_named(request.engine)
        require_weights(target := open_model(request.target or ""))
        if engine.uses_traces:
            require_traceable(request, target)
        else:
            engine.require_target(target)
        contenders = open_contenders(request)
        for each in contenders:
            (engine.require_contender if each.location == request.subject else engine.require_named_contender)(each)
        if request.tree_budgets and not any(each.builds_trees for each in contenders):
            raise InputError("Only a DFlash drafter builds trees. Leave the tree budgets out.", "--tree-budget")
        if request.min_confidence and not any(each.rates_drafts for each in contenders):
            raise InputError(
                "No drafter here has a confidence head. Leave the minimum confidence at 0.", "--min-confidence"
            )

    def restart_warning(self, request: BenchRequest) -> str | None:
        if request.starts <= 2:
            return None
        return (
            f"{engine_named(request.engine).label} will start {request.starts} times, loading the target each time: "
            "once for each contender and draft length, and once for the baseline that they share."
        )

    def result(self, run_id: int, earlier: Results | None = None) -> AnyResults:
        return self.results_type.read(run_id, runs, earlier)

    def listing(self, run: Run) -> RunListing:
        """A sweep's figures are its best setting's. A run that ended early has those of what it recorded."""
        facts = BenchFacts.model_validate_json(run.facts_json)
        figures, contender = facts.best_figures or KeyFigures(), facts.best_contender
        if not (facts.best_figures or run.is_active):
            figures, contender = _best_from_records(self, run.id, run.created)
        return RunListing(facts.engine or "Benchmark", figures, facts.served_model, contender)

    def report(self, run: Run) -> Report:
        return benchmark_report(self.result(run.id))

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        return report.as_json(self.result(run_id), records=details)


BENCHMARK = BenchmarkKind(Results)


@lru_cache(10_000)
def _best_from_records(kind: BenchmarkKind[Any], run_id: int, _created: float) -> tuple[KeyFigures, str | None]:
    results = kind.result(run_id)
    return results.best_figures, results.best_contender


def benchmark_request(pair: Pair | None, config: Config | None, **options: Any) -> BenchRequest:
    """The form, the command line and the API all build their requests here.

    `options` are BenchRequest's fields. One that is None or an empty list takes its default, which for the contenders
    is the pair's drafter. With `context_lengths`, `prompts_per_length` are built for each from the prompts.
    """
    values = given_options(options)
    if "prompts" not in values:
        values["prompts"] = default_prompts(pair)
    if pair:
        values["target"] = pair.target.checkpoint.location
    if pair and "contenders" not in values and (config or not pair.drafter.kind.has_config):
        own = ConfiguredPair(pair, config) if config else pair.drafter.checkpoint.location
        values["contenders"] = contender_list(pair.target, [own])
    per_length = values.pop("prompts_per_length", USUAL_PROMPTS_A_LENGTH)
    require_consistent(request := validated(BenchRequest, **values))
    return with_long_prompts(request, per_length) if request.context_lengths else request


def require_consistent(request: BenchRequest) -> None:
    """Raise InputError for options that do not go with the engine or with each other."""
    engine, url, most = engine_named(request.engine), request.url, max(request.concurrencies)
    server = engine if isinstance(engine, ServerEngine) else None
    faults = [
        (request.urls and not server, "A URL names a running server, so the engine must be a server too.", "--engine"),
        (request.baseline_url and not url, "A baseline URL needs the URL of the server that speculates.", "--url"),
        (not (request.target or url), "A benchmark needs the URL of a running server, or a target.", "--target"),
        (request.tree_budgets and server, "No server builds draft trees: use the built-in engine or replay.", None),
        (most > 1 and not server, "Only a server takes several requests at once.", "--concurrency"),
        (
            url and (request.draft_lengths or len(request.contenders) > 1 or request.min_confidence),
            "A running server has one method, drafter, draft length and minimum confidence, fixed when it started.",
            None,
        ),
        (
            request.answers_from_file and request.sampling.temperature,
            "Answers from a file are not sampled: set the temperature to 0.",
            "--temperature",
        ),
        (request.answers_from_file and not engine.uses_traces, "Only replay takes answers from a file.", "--engine"),
        (request.trace_source and not engine.uses_traces, "Only replay uses a trace.", "--engine"),
        (
            request.context_lengths and most > 1,
            "Context lengths are measured one request at a time, since requests at once would mix them.",
            "--concurrency",
        ),
        (
            request.context_lengths and request.trace_source is TraceSource.STORED,
            "Stored hidden states are of their own conversations, so no others can be built.",
            "--context-lengths",
        ),
        (
            most > len(request.prompts),
            f"{most} requests at once need as many prompts, but there are {len(request.prompts)}.",
            None,
        ),
        (
            request.min_confidence and server and not server.confidence_flag,
            f"{engine.label} has no threshold on a draft's confidence. Leave the minimum confidence at 0.",
            "--min-confidence",
        ),
    ]
    for holds, message, flag in faults:
        if holds:
            raise InputError(message, flag)
    if server and not url and (cause := server.why_not_options(request.server)):
        raise InputError(cause)
