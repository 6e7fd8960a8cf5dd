"""A choice on a server that we launch. A start can take minutes, so none is made that could not change the answer."""

import time
from collections.abc import Iterator, Sequence

from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.server.passes import SCHEDULED, ServerBenchmark, confidence_flags
from dflash_core.benchmark.summary import Summary, summarise
from dflash_core.choosing.schedule import ChoiceFacts, Trial, best_fixed, proposed_schedule, trial_loads, unloaded
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.serving import EXPORTED, served_head
from dflash_core.errors import RunError
from dflash_core.export.servable import servable_name
from dflash_core.families.reading import read_drafter
from dflash_core.formatting import format_time, join_truncated
from dflash_core.hardware.plan.setting import Setting
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Record, Variant
from dflash_core.store.run_record import Status

LEAST_GAIN = 1.05
"""A setting that could not reach this speed-up is not worth a start."""
RESUMED_WITHIN_S = 86_400
NOT_MEASURED_BY = {"price_per_hour", "usual_load", "skip_memory_check"}


def could_win(variant: Variant, measured: Sequence[Summary]) -> bool:
    """A step costs at least a plain one, so no speed-up is above the acceptance length.

    A longer draft of the same contender shows what that length can be: the sum of its first positions' shares.
    """
    for longer in measured:
        own, length = longer.variant, longer.acceptance_length
        if own.contender == variant.contender and own.drafts > variant.drafts and length and length.margin is not None:
            most = 1 + sum(longer.by_position[: variant.drafts]) if longer.by_position else length.value
            return any(most + length.margin >= _to_beat(each.variant.concurrency, measured) for each in measured)
    return True


def _to_beat(load: int, measured: Sequence[Summary]) -> float:
    return max(
        [LEAST_GAIN, *(each.speedup.low for each in measured if each.speedup and each.variant.concurrency == load)]
    )


class Sweep:
    def __init__(self, engine: ServerEngine, request: BenchRequest, reporter: StoreReporter) -> None:
        self.engine, self.request, self.reporter = engine, request, reporter
        self.server = ServerBenchmark(engine, request, reporter)
        self.records: list[Record] = []

    @property
    def summaries(self) -> list[Summary]:
        return summarise(self.records, compare_outputs=False, counted=self.server.counted)

    def measured(self, contenders: Sequence[Contender]) -> Iterator[Record]:
        """Plain decoding, each contender's longest draft, and then the shorter ones, the likeliest winners first."""
        variants = self.server.prepare(contenders)
        self._report_commands(variants, contenders[0])
        longest = {each.contender: each for each in sorted(variants, key=lambda each: each.drafts)}
        yield from self._kept(self._of_a_stopped_run())
        for variant in (Variant(), *longest.values()):
            yield from self._served(variant)
        lengths = {
            each.variant.contender: each.acceptance_length.value for each in self.summaries if each.acceptance_length
        }
        skipped = []
        for variant in sorted(
            set(variants) - set(longest.values()), key=lambda each: (-lengths.get(each.contender, 0), each.label)
        ):
            if could_win(variant, self.summaries):
                yield from self._served(variant)
            else:
                skipped.append(variant.label)
                self.server.passes -= len(self.request.concurrencies)
        if skipped:
            self.reporter.note(
                f"Not measured, since too few drafts are accepted to win at any load: {join_truncated(skipped, 12)}."
            )
        if self.engine.takes_schedule and len(self.request.concurrencies) > 1:
            self._try_a_schedule(contenders[0])

    def _kept(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            self.records.append(record)
            yield record

    def _served(self, variant: Variant) -> Iterator[Record]:
        done = {each.variant.concurrency for each in self.records if unloaded(each.variant) == variant}
        loads = [load for load in self.request.concurrencies if load not in done]
        self.server.passes -= len(done)
        if loads:
            yield from self._kept(self.server.served(variant, self.server.flags_of(variant), loads))

    def _of_a_stopped_run(self) -> Iterator[Record]:
        """The whole passes of this very choice's last run, if that did not finish."""
        reporter, own = self.reporter, Results.read(self.reporter.run_id, self.reporter)
        asked = own.request.model_dump(exclude=NOT_MEASURED_BY)
        for run in reversed(reporter.earlier_runs()):
            if run.created < time.time() - RESUMED_WITHIN_S:
                return
            earlier = Results.read(run.id, reporter)
            if earlier.request.model_dump(exclude=NOT_MEASURED_BY) != asked:
                continue
            is_same = all(getattr(earlier.facts, name) == getattr(own.facts, name) for name in ("content", "hardware"))
            if run.status is Status.FINISHED or run.is_active or not is_same:
                return
            whole = {each.variant for each in earlier.summaries if each.requests == len(own.request.prompts)}
            for variant, counted in earlier.facts.counted:
                if variant in whole:
                    self.server.report_counted(variant, counted)
            if whole:
                reporter.add_facts(ChoiceFacts(is_steady=True, engine_version=earlier.facts.engine_version))
                reporter.note(
                    f"This goes on from {run.title}, of {format_time(run.created)}, and takes {len(whole)} of its "
                    "passes as they were measured then."
                )
                yield from (each for each in earlier.records if each.variant in whole)
                return

    def _printed(self, contender: Contender) -> str | None:
        layout = self.engine.export_formats[0]
        if contender.drafter is None:
            return served_head(contender.head, layout) if contender.head else None
        pair, config = contender.drafter
        own = Pair(read_drafter(pair.drafter.checkpoint), pair.target)
        is_its_own = own.drafter.config and generate_config(own).spec == config.spec
        return (servable_name(own, config, layout) if is_its_own else None) or EXPORTED

    def _plain_command(self, contender: Contender) -> list[str]:
        setting = Setting(**self.request.server.model_dump(), drafts=1, dtype=self.request.dtype)
        return self.engine.plain_command(contender.target, setting)

    def _report_commands(self, variants: list[Variant], first: Contender) -> None:
        commands = {Variant(): self._plain_command(first)}
        for variant in variants:
            contender, _ = self.server.drafters[variant]
            flags = self.engine.speculation_flags(variant.method, self._printed(contender), variant.drafts)
            commands[variant] = commands[Variant()] + flags + confidence_flags(self.engine, self.request, contender)
        self.reporter.add_facts(ChoiceFacts(commands=list(commands.items())))

    def _try_a_schedule(self, first: Contender) -> None:
        request, server, engine = self.request, self.server, self.engine
        longest, schedule = proposed_schedule(self.summaries, request.server.max_sequences or 1)
        if len(schedule) < 2:
            return
        (contender, served), fixed = server.drafters[longest], best_fixed(self.summaries)
        trial, loads = (
            Trial(longest=longest, schedule=schedule, fixed=fixed),
            trial_loads(schedule, request.concurrencies),
        )
        printed = self._plain_command(first) + engine.scheduled_flags(
            longest.method, self._printed(contender), schedule
        )
        self.reporter.add_facts(ChoiceFacts(trial=trial, scheduled_command=printed))
        further = [load for load in loads if load not in request.concurrencies]
        server.passes += len(loads) + len(further)
        scheduled = longest.model_copy(update={"checkpoint": SCHEDULED})
        try:
            for record in server.served(scheduled, engine.scheduled_flags(longest.method, served, schedule), loads):
                self.reporter.add_result(record)
        except RunError as error:
            self.reporter.note(f"The schedule could not be served. {error}")
            return
        for record in server.served(fixed, server.flags_of(fixed), further) if further else ():
            self.reporter.add_result(record)
        self.reporter.add_facts(ChoiceFacts(trial=trial.model_copy(update={"is_done": True})))
