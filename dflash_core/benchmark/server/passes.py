"""A benchmark on a server, launched by us or already running."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dflash_core.benchmark.facts import BenchFacts, report_contenders
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.server.client import ServerClient
from dflash_core.benchmark.server.counters import PassCounter
from dflash_core.benchmark.server.failures import FailureCount
from dflash_core.benchmark.server.steady_load import SteadyLoad
from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.checkpoint.model_folder import link_model_folder
from dflash_core.config.config import Config
from dflash_core.engines.asking.ask import ask
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.server.retries import retried
from dflash_core.engines.server.starting import started
from dflash_core.errors import RunError
from dflash_core.export.destination import inspect_destination
from dflash_core.export.export import write_export
from dflash_core.export.graft import graft
from dflash_core.export.layouts import Format, format_warnings, gguf_type_for
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.gguf.faults import what_to_mend
from dflash_core.families.mtp.head import Head
from dflash_core.families.mtp.rules import review_head
from dflash_core.families.reading import read_drafter
from dflash_core.finding import NOTE, errors, said
from dflash_core.formatting import join_truncated, plural
from dflash_core.pair.pair import Pair
from dflash_core.prompts.prompt import Prompt, with_own_answers
from dflash_core.review.answer_findings import findings_in
from dflash_core.review.review import reviewed
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Acceptance, Failures, Record, Variant
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import Method
from dflash_core.store.facts import RunFacts
from dflash_core.target.chat_template import thinks_by_default

COUNTER_INTERVAL_S = 2.0
SCHEDULED = "The schedule"
"""The name of a variant whose draft length depends on the load, and may be none."""


def confidence_flags(engine: ServerEngine, request: BenchRequest, contender: Contender) -> list[str]:
    least = request.min_confidence_of(contender)
    return [engine.confidence_flag, str(least)] if least and engine.confidence_flag else []


class ServerBenchmark:
    def __init__(self, engine: ServerEngine, request: BenchRequest, reporter: Reporter) -> None:
        self.engine, self.request, self.reporter = engine, request, reporter
        self.passes_done, self.passes = 0, 1
        self.counted: dict[Variant, Acceptance] = {}
        self.failures: dict[Variant, Failures] = {}
        self.template = ""
        """The target's chat template, for a server that does not show its own."""
        self.learning_methods: set[str] = set()
        """Those of this run's methods that draft from a server's earlier answers."""
        self.drafters: dict[Variant, tuple[Contender, str | None]] = {}
        """For each setting, its contender and what a server is pointed at."""
        self.command: list[str] = []

    def attached(self) -> Iterator[Record]:
        request = self.request
        urls = {Variant(method=request.contenders[0].method): request.url, Variant(): request.baseline_url}
        key = self.reporter.api_key
        clients = {
            variant: ServerClient(self.engine, url, request, self.reporter, key) for variant, url in urls.items() if url
        }
        self.passes = len(clients) * len(request.concurrencies)
        models = list(dict.fromkeys(client.model for client in clients.values()))
        self.reporter.add_facts(BenchFacts(served_model=models[0]))
        if len(models) > 1:
            self.reporter.note(f"The two servers name different models: {models[0]} and {models[1]}.")
        if self.engine.learning_methods and (method := next(iter(clients.values())).running_method()):
            self.learning_methods = {request.contenders[0].method} if method in self.engine.learning_methods else set()
        for variant, client in clients.items():
            yield from self._measure(client, variant)

    def launched(self, contenders: Sequence[Contender]) -> Iterator[Record]:
        """Start one server for each contender and draft length, then one without speculation as their baseline."""
        for variant in [*self.prepare(contenders), Variant()]:
            yield from self.served(variant, self.flags_of(variant))

    def prepare(self, contenders: Sequence[Contender]) -> list[Variant]:
        """Write and check all that the servers will load. Returns the settings that speculate."""
        request, reporter, target = self.request, self.reporter, contenders[0].target.checkpoint
        report_contenders(contenders, reporter)
        self.template = contenders[0].target.tokens.template
        self.learning_methods = {each.method.value for each in contenders} & set(self.engine.learning_methods)
        for place, each in enumerate(contenders):
            served = self._to_serve(each, reporter.scratch / f"drafter-{place}")
            self.drafters |= dict.fromkeys(request.variants_of(each), (each, served))
        self.passes = (len(self.drafters) + 1) * len(request.concurrencies)
        linked = self.engine.path_in(link_model_folder(target, reporter.scratch / "target", reporter.stage), target)
        self.command = self.engine.launch_command(request.server, request.dtype, linked)
        return list(self.drafters)

    def flags_of(self, variant: Variant) -> list[str]:
        if variant.is_baseline:
            return []
        contender, served = self.drafters[variant]
        return self.engine.speculation_flags(variant.method, served, variant.drafts) + confidence_flags(
            self.engine, self.request, contender
        )

    def served(self, variant: Variant, flags: list[str], loads: Sequence[int] = ()) -> Iterator[Record]:
        """Start one server, and measure it at these loads, or else at the request's."""
        engine, reporter = self.engine, self.reporter
        optional = {} if variant.is_baseline else engine.optional_speculation_flags
        with started(engine, self.command + flags, variant.label, reporter, optional) as (url, key):
            yield from self._measure(ServerClient(engine, url, self.request, reporter, key), variant, loads)

    def _to_serve(self, contender: Contender, scratch: Path) -> str | None:
        if contender.drafter is None:
            return self._head_to_serve(contender.head, scratch) if contender.head else None
        served = self._drafter_to_serve(*contender.drafter, scratch)
        self._require_loadable(served, contender.drafter.pair)
        return served

    def _head_to_serve(self, head: Head, scratch: Path) -> str | None:
        """None for the target's own. Another that servers read only from a target is grafted onto a copy."""
        engine, progress = self.engine, self.reporter.stage
        for finding in review_head(head):
            if engine.name in finding.engines and finding.severity is not NOTE:
                self.reporter.note(said([finding]))
        if head.is_in_target:
            return None
        if head.is_assistant or head.checkpoint.is_gguf:
            return engine.path_in(link_model_folder(head.checkpoint, scratch, progress), head.checkpoint)
        return str(graft(head, scratch, progress, link=True))

    def _require_loadable(self, served: str, source: Pair) -> None:
        """Ask the engine's loader about the very files that it will get, before any server loads the target."""
        engine, name = self.engine, source.drafter.checkpoint.name
        pair = Pair(read_drafter(open_checkpoint(served)), source.target)
        self.reporter.stage(f"Asking {engine.label} whether it loads {name}")
        if (answer := ask(engine, pair)).unknown_because:
            print(f"{engine.label} could not be asked first. {answer.unknown_because}", flush=True)
        elif faults := errors(list(findings_in(reviewed(pair), engine.name, answer))):
            found = " ".join(fault.message for fault in faults[:3])
            raise RunError(f"{engine.label} was not started, since it would not run {name} rightly. {found}")

    def _drafter_to_serve(self, pair: Pair, config: Config, scratch: Path) -> str:
        """An export of the drafter under this config. A GGUF that needs no mending is measured as it is."""
        checkpoint, reporter, layout = pair.drafter.checkpoint, self.reporter, self.engine.export_formats[0]
        longest, spec = max(self.request.draft_lengths, default=0), config.spec
        if self.engine.caps_drafts_at_block and isinstance(spec, DrafterSpec) and longest > spec.drafts:
            config = config.with_values({"block_size": (size := spec.block_length(longest))})
            reporter.note(f"{self.engine.label} drafts no more than a block holds, so it got a block of {size}.")
        if layout is Format.GGUF and checkpoint.is_gguf:
            if not (faults := what_to_mend(pair.drafter, config.stated, pair.target)):
                return self.engine.path_in(checkpoint.fetch(reporter.stage), checkpoint)
            reporter.note(f"This measures a copy of {checkpoint.name} with another {join_truncated(faults, 8)}.")
        for warning in format_warnings(pair, config, layout):
            reporter.note(warning)
        destination = inspect_destination(scratch, pair)
        kind = gguf_type_for(pair, None, self.request.dtype) if layout is Format.GGUF else None
        return str(write_export(pair, config, destination, layout, reporter.stage, link=True, gguf_type=kind).served)

    def _measure(self, client: ServerClient, variant: Variant, loads: Sequence[int] = ()) -> Iterator[Record]:
        if not self.passes_done:
            self.reporter.add_facts(BenchFacts(is_steady=True))
            self.reporter.add_facts(RunFacts(engine_version=f"{self.engine.label} {client.version()}"))
            client.request = self.request = self._with_thinking_stated(client)
            if self.learning_methods and self.engine.lookup_note:
                self.reporter.note(self.engine.lookup_note)
            prompts = with_own_answers(self.request.prompts, partial(self._greedy_texts, client))
            self.request = self.request.model_copy(update={"prompts": prompts})
        client.request = self.request  # Every server gets the same earlier answers.
        for concurrency in loads or self.request.concurrencies:
            yield from self._pass(client, variant.model_copy(update={"concurrency": concurrency}))
            self.passes_done += 1

    def _with_thinking_stated(self, client: ServerClient) -> BenchRequest:
        """llama.cpp would switch thinking on where the template's own default is off, and so answer another prompt."""
        default = thinks_by_default(client.chat_template() or self.template)
        if self.request.thinking is not None or default is None:
            return self.request
        self.reporter.add_facts(RunFacts(has_thinking_mode=True, thinks_by_default=default))
        return self.request.model_copy(update={"thinking": default})

    def _greedy_texts(self, client: ServerClient, prompts: list[Prompt]) -> list[str]:
        self.reporter.stage("Answering earlier turns")
        with ThreadPoolExecutor(max(self.request.concurrencies)) as pool:
            return list(pool.map(lambda prompt: retried(partial(client.greedy_text, prompt), self.reporter), prompts))

    def _pass(self, client: ServerClient, variant: Variant) -> Iterator[Record]:
        """Every prompt once, with `variant.concurrency` requests open throughout."""
        count = len(self.request.prompts)
        self.reporter.stage(f"Warming up: {variant.label}", self.passes_done / self.passes)
        failed = FailureCount(count, self.reporter)
        load = SteadyLoad(client, variant, failed, partial(self._report_failures, variant), bool(self.learning_methods))
        load.warm_up()
        if variant.method in self.learning_methods and not variant.is_baseline:
            client.forget_answers()
        counter = PassCounter(client)
        per_request: list[Acceptance] = []
        tokens, scraped = 0, time.monotonic()
        may_not_draft = self.request.min_confidence or variant.checkpoint == SCHEDULED
        skips_steps = not variant.is_baseline and (not Method(variant.method).always_drafts or may_not_draft)
        for done, record in enumerate(map(self._over_all_steps, load.measure()) if skips_steps else load.measure(), 1):
            yield record
            per_request += filter(None, [record.acceptance])
            tokens += record.new_tokens
            fraction = (self.passes_done + done / count) / self.passes
            self.reporter.stage(f"{variant.label}: {plural(count, 'prompt')}", fraction)
            if not (per_request or skips_steps) and time.monotonic() - scraped > COUNTER_INTERVAL_S:
                self.report_counted(variant, counter.so_far())
                scraped = time.monotonic()
        tokens += failed.wasted_tokens + load.filler_tokens
        counted, caveats = counter.final(tokens, per_request)
        counted = counted.over_all_steps(tokens - count) if counted and skips_steps else counted
        self.report_counted(variant, counted)
        has_block = variant.method in (Method.DFLASH, Method.DSPARK) and self.request.url
        if has_block and per_request and max(each.drafts for each in per_request) == self.engine.default_drafts:
            caveats.append(
                f"The server drafts {self.engine.default_drafts} tokens a step, which is its default. "
                "A DFlash drafter is trained for its block size less one."
            )
        if variant.is_baseline and (per_request or counted):
            caveats.append("The baseline server speculates too, so the speed-up is not against plain decoding.")
        has_counts = per_request or counted or counter.was_reset or counter.is_impossible
        if not (variant.is_baseline or has_counts or variant.checkpoint == SCHEDULED):
            caveats.append("The server reported no speculation. Was it started with a drafter, and with metrics on?")
        for caveat in caveats:
            self.reporter.note(caveat)

    def _over_all_steps(self, record: Record) -> Record:
        """So that a lookup's acceptance length means what any other method's does."""
        is_known_none = self.engine.omits_counts_without_drafts and not self.request.url
        counts = record.acceptance or (Acceptance.of_steps([], 0, 0) if is_known_none else None)
        return record.model_copy(update={"acceptance": counts and counts.over_all_steps(record.new_tokens - 1)})

    def report_counted(self, variant: Variant, counted: Acceptance | None) -> None:
        if counted != self.counted.get(variant):
            self.counted = {v: a for v, a in (self.counted | {variant: counted}).items() if a}
            self.reporter.add_facts(BenchFacts(counted=list(self.counted.items())))

    def _report_failures(self, variant: Variant, failures: Failures) -> None:
        if failures != self.failures.get(variant, Failures()):
            self.failures[variant] = failures
            self.reporter.add_facts(BenchFacts(failures=list(self.failures.items())))
