"""A stored benchmark, read back while it runs or after."""

from dataclasses import dataclass
from functools import cached_property

from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.registry import benchmark_engine
from dflash_core.errors import InputError
from dflash_core.families.registry import stated_config
from dflash_core.formatting import plural
from dflash_core.measure.advice import explain, other_thinking_mode
from dflash_core.measure.choice import Choice, choices
from dflash_core.measure.summary import Summary, headline, key_figures, summarise
from dflash_core.measure.sweep import BestSetting, best_of
from dflash_core.measure.telemetry import Sample
from dflash_core.measure.weak_spots import WeakSpots, weak_spots
from dflash_core.store import runs
from dflash_core.workload.facts import BenchFacts, BenchProgress, KeyFigures
from dflash_core.workload.records import Failures, Record, Variant
from dflash_core.workload.request import BenchRequest

BENCHMARK_KIND = "benchmark"


@dataclass(frozen=True, eq=False)
class Results:
    run: runs.Run
    request: BenchRequest
    records: list[Record]
    samples: list[Sample]

    @cached_property
    def facts(self) -> BenchFacts:
        return BenchFacts.model_validate_json(self.run.facts_json)

    @property
    def engine(self) -> BenchmarkEngine:
        return benchmark_engine(self.request.engine)

    @cached_property
    def in_flight(self) -> Record | None:
        return BenchProgress.model_validate_json(self.run.progress_json).request if self.run.is_active else None

    @cached_property
    def summaries(self) -> list[Summary]:
        found = summarise(self.records, not self.request.sampling.temperature, dict(self.facts.counted))
        return sorted(found, key=lambda summary: summary.variant.is_baseline)

    @cached_property
    def failures(self) -> dict[Variant, Failures]:
        return dict(self.facts.failures)

    @property
    def failure_notes(self) -> list[str]:
        return [
            f"{variant.label}: {plural(failed.attempts, 'request')} failed, retries included, which left "
            f"{plural(failed.prompts, 'prompt')} unanswered. No figure includes them. The first: {failed.first_cause}"
            for variant, failed in self.failures.items()
        ]

    @property
    def headline(self) -> Summary | None:
        return headline(self.summaries)

    @cached_property
    def best(self) -> BestSetting | None:
        """The best setting, which the pages show first."""
        return best_of(self.summaries, self.records)

    @cached_property
    def choices(self) -> list[Choice]:
        """Only a finished run has any: a verdict on a part of the prompts or contenders would mislead."""
        return choices(self.summaries, self.records) if self.run.status is runs.Status.FINISHED else []

    @cached_property
    def weak_spots(self) -> WeakSpots | None:
        """The best setting's."""
        return weak_spots(self.best.summary, self.records) if self.best else None

    @cached_property
    def best_records(self) -> dict[int, Record]:
        """By prompt."""
        return {each.prompt: each for each in self.records if self.best and each.variant == self.best.summary.variant}

    @property
    def best_figures(self) -> KeyFigures:
        return key_figures(self.best.summary if self.best else None)

    @property
    def best_contender(self) -> str | None:
        """None unless the run compares several."""
        count = len({each.variant.contender for each in self.summaries if each.variant.drafts})
        return f"{self.best.summary.variant.contender}, the best of {count}" if self.best and count > 1 else None

    @cached_property
    def advice(self) -> list[str]:
        """Sentences that explain the figures."""
        window = stated_config(self.request.config)["sliding_window"] if self.request.config else None
        advice = explain(self.summaries, self.records, window, self.facts.dtype or self.request.dtype)
        if self.best and self.facts.has_thinking_mode:
            advice += other_thinking_mode(self.best.summary, self.request.thinking)
        if max(self.request.concurrencies) > 1 and self.records and not self.facts.is_steady:
            advice.append(
                "This run let its load drain at the end, so its tokens/s under load may be too high. Repeat it."
            )
        return advice

    @property
    def remarks(self) -> list[str]:
        return [*self.facts.notes, *self.failure_notes, *self.advice]

    @property
    def figures(self) -> KeyFigures:
        return key_figures(self.headline)


def load_results(run_id: int, earlier: Results | None = None) -> Results:
    """With `earlier` results of the same run, only what is new is read."""
    run = runs.load_run(run_id)
    if run.kind != BENCHMARK_KIND:
        raise InputError(f"{run.title} is a {run.kind}, not a benchmark.")
    if earlier is None or earlier.run.id != run_id:
        earlier = Results(run, BenchRequest.model_validate_json(runs.load_request(run_id)), [], [])
    new = map(Record.model_validate_json, runs.entries(run_id, runs.RECORD, skip=len(earlier.records)))
    sampled = map(Sample.model_validate_json, runs.entries(run_id, runs.SAMPLE, skip=len(earlier.samples)))
    return Results(run, earlier.request, [*earlier.records, *new], [*earlier.samples, *sampled])
