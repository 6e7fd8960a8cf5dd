"""A stored benchmark, read back while it runs or after."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from dflash_core.benchmark.advice import THINKING, explain, other_thinking_mode
from dflash_core.benchmark.context_curve import ContextPoint, context_curves, context_verdicts
from dflash_core.benchmark.facts import BenchFacts, BenchProgress
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.summary import Summary, key_figures, summarise
from dflash_core.benchmark.verdict import Ranking, best_of, by_concurrency, rank_settings, sweep_verdicts
from dflash_core.benchmark.weak_spots import WeakSpots, weak_spots
from dflash_core.engines.engine import Engine
from dflash_core.engines.registry import engine_named
from dflash_core.families.registry import stated_config
from dflash_core.formatting import join_truncated, plural
from dflash_core.hardware.telemetry import Sample
from dflash_core.runs.records import Failures, KeyFigures, Record, Variant
from dflash_core.stats.ranking import Standing
from dflash_core.store.run_record import RECORD, SAMPLE, Run, RunReader
from dflash_core.target.layer_types import SLIDING


@dataclass(frozen=True, eq=False)
class Results:
    run: Run
    request: BenchRequest
    records: list[Record]
    samples: list[Sample]

    @classmethod
    def read(cls, run_id: int, store: RunReader, earlier: "Results | None" = None) -> Self:
        """With `earlier` results of the same run, only what is new is read."""
        run = store.load_run(run_id)
        before = earlier or cls(run, BenchRequest.model_validate_json(store.load_request(run_id)), [], [])
        new = map(Record.model_validate_json, store.entries(run_id, RECORD, skip=len(before.records)))
        sampled = map(Sample.model_validate_json, store.entries(run_id, SAMPLE, skip=len(before.samples)))
        return cls(run, before.request, [*before.records, *new], [*before.samples, *sampled])

    @cached_property
    def facts(self) -> BenchFacts:
        return BenchFacts.model_validate_json(self.run.facts_json)

    @property
    def engine(self) -> Engine:
        return engine_named(self.request.engine)

    @property
    def command(self) -> str:
        """Repeats the run, and refuses to if a model's files have changed."""
        command, content = self.facts.command, ",".join(self.facts.content)
        return f"{command} --expect-content {content}" if content else command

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

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each number of requests at once. Every page, list, export and gate shows what these say."""
        return [rank_settings(settings, self.records) for settings in by_concurrency(self.summaries)]

    @cached_property
    def best(self) -> Summary | None:
        return best_of([ranking.best for ranking in self.rankings])

    @property
    def best_ranking(self) -> Ranking | None:
        return next((ranking for ranking in self.rankings if ranking.best is self.best), None)

    @cached_property
    def standings(self) -> dict[Variant, Standing]:
        return {place.entry.variant: place.standing for ranking in self.rankings for place in ranking.places}

    @property
    def verdicts(self) -> list[str]:
        return list(sweep_verdicts(self.rankings))

    @cached_property
    def weak_spots(self) -> WeakSpots | None:
        """Where the best setting's drafts fail."""
        return weak_spots(self.best, self.records) if self.best else None

    @cached_property
    def best_records(self) -> dict[int, Record]:
        """The best setting's records, by prompt."""
        return {each.prompt: each for each in self.records if self.best and each.variant == self.best.variant}

    @property
    def best_figures(self) -> KeyFigures:
        return key_figures(self.best)

    @property
    def best_contender(self) -> str | None:
        """Its name and standing, for a list of runs. None unless the run has several."""
        places = self.best_ranking.places if self.best_ranking else []
        if len(names := list(dict.fromkeys(place.entry.variant.contender for place in places))) < 2:
            return None
        unbeaten = {place.entry.variant.contender for place in places if place.standing is not Standing.BEATEN}
        tied = join_truncated([name for name in names[1:] if name in unbeaten], 2)
        return f"{names[0]}, tied with {tied}" if tied else f"{names[0]}, the best of {len(names)}"

    @cached_property
    def window(self) -> int | None:
        """The sliding window of the best contender, if it has one."""
        best = self.best.variant if self.best else Variant()
        own = (each for each in self.request.contenders if (each.method, each.name) == (best.method, best.checkpoint))
        config = next((each.config for each in own), None)
        stated = stated_config(config) if config else None
        return stated["sliding_window"] if stated and SLIDING in (stated["layer_types"] or ()) else None

    @cached_property
    def context_curves(self) -> dict[Variant, list[ContextPoint]]:
        """Empty unless the run was given context lengths."""
        return context_curves(self.request.context_lengths, self.records)

    @property
    def best_curve(self) -> list[ContextPoint]:
        return self.context_curves.get(self.best.variant, []) if self.best else []

    @cached_property
    def advice(self) -> list[str]:
        """Sentences that explain the figures."""
        if self.best is None:
            return []
        advice = [
            *context_verdicts(self.best_curve, len(self.request.context_lengths), self.window),
            *explain(self.best, self.summaries, self.records, self.window, self.facts.dtype or self.request.dtype),
        ]
        if self.facts.has_thinking_mode:
            advice += other_thinking_mode(self.best, self.request.thinking)
        if max(self.request.concurrencies) > 1 and self.records and not self.facts.is_steady:
            advice.append(
                "This run let its load drain at the end, so its tokens/s under load may be too high. Repeat it."
            )
        return advice

    @property
    def thinking_text(self) -> str:
        default, thinking = self.facts.thinks_by_default, self.request.thinking
        is_default = thinking is None and default is not None
        return f"{THINKING[default]}, {THINKING[None]}" if is_default else THINKING[thinking]

    @property
    def prompt_mode_text(self) -> str:
        effort = self.request.reasoning_effort
        return f"Thinking {self.thinking_text}." + (f" Reasoning effort {effort}." if effort else "")

    @property
    def remarks(self) -> list[str]:
        return [*self.facts.notes, *self.failure_notes, *self.verdicts, *self.advice]
