"""A benchmark on a server, launched by us or already running."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.model_folder import link_model_folder
from dflash_core.config.config import Config
from dflash_core.engines.server.client import ServerClient
from dflash_core.engines.server.counters import PassCounter
from dflash_core.engines.server.launcher import StartError, launched
from dflash_core.engines.server.retries import FailureCount, retried
from dflash_core.engines.server.steady_load import SteadyLoad
from dflash_core.families.common.gguf_faults import what_to_mend
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.formatting import join_truncated, plural
from dflash_core.pair.export.export import destination_for, write_export
from dflash_core.pair.export.layouts import Format, format_warnings, gguf_type_for
from dflash_core.pair.pair import Pair
from dflash_core.store.facts import RunFacts
from dflash_core.workload.contender import Contender
from dflash_core.workload.contender_report import report_contenders
from dflash_core.workload.facts import BenchFacts
from dflash_core.workload.prompts import Prompt, with_own_answers
from dflash_core.workload.records import METHOD_LABELS, Acceptance, Failures, Record, Variant
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, Method

if TYPE_CHECKING:
    from dflash_core.engines.server.engine import ServerEngine

COUNTER_INTERVAL_S = 2.0


class ServerBenchmark:
    def __init__(self, engine: "ServerEngine", request: BenchRequest, reporter: Reporter) -> None:
        self.engine, self.request, self.reporter = engine, request, reporter
        self.passes_done, self.passes = 0, 1
        self.counted: dict[Variant, Acceptance] = {}
        self.failures: dict[Variant, Failures] = {}

    def attached(self) -> Iterator[Record]:
        request = self.request
        urls = {Variant(method=request.methods[0]): request.url, Variant(): request.baseline_url}
        key = self.reporter.api_key
        clients = {
            variant: ServerClient(self.engine, url, request, self.reporter, key) for variant, url in urls.items() if url
        }
        self.passes = len(clients) * len(request.concurrencies)
        models = list(dict.fromkeys(client.model for client in clients.values()))
        self.reporter.add_facts(BenchFacts(served_model=models[0]))
        if len(models) > 1:
            self.reporter.note(f"The two servers name different models: {models[0]} and {models[1]}.")
        for variant, client in clients.items():
            yield from self._measure(client, variant)

    def launched(self, contenders: Sequence[Contender]) -> Iterator[Record]:
        """Start one server for each contender and draft length, then one without speculation as their baseline."""
        request, reporter, target = self.request, self.reporter, contenders[0].target.checkpoint
        reporter.add_facts(RunFacts(target_sha256=checkpoint_digest(target, reporter.stage)))
        report_contenders(request, contenders, reporter)
        speculation: dict[Variant, list[str]] = {}
        for place, each in enumerate(contenders):
            speculation |= self._speculation_flags(each, reporter.scratch / ("drafter" + f"-{place}" * bool(place)))
        self.passes = (len(speculation) + 1) * len(request.concurrencies)
        linked = self.engine.path_in(link_model_folder(target, reporter.scratch / "target", reporter.stage), target)
        for variant, flags in (*speculation.items(), (Variant(), [])):
            command, optional = self.engine.launch_command(request, linked) + flags, self.engine.optional_flags
            with ExitStack() as stack:
                url = self._start(
                    stack, command, list(optional * bool(flags)), f"{self.engine.label} ({variant.label})"
                )
                yield from self._measure(ServerClient(self.engine, url, request, reporter), variant)

    def _speculation_flags(self, contender: Contender, scratch: Path) -> dict[Variant, list[str]]:
        engine, request, served = self.engine, self.request, None
        if contender.drafter and engine.takes_as_it_is(contender, request):
            served = str(contender.drafter.pair.drafter.checkpoint.fetch(self.reporter.stage))
        elif contender.drafter:
            served = self._drafter_to_serve(*contender.drafter, scratch)
        if request.draft_lengths and contender.method in engine.methods_with_fixed_drafts:
            request = request.model_copy(update={"draft_lengths": []})
            self.reporter.note(
                f"{engine.label} runs {METHOD_LABELS[contender.method]} only at its config's draft length."
            )
        least = contender.min_confidence(request)
        confidence = [engine.confidence_flag, str(least)] if least and engine.confidence_flag else []
        return {
            variant: engine.speculation_flags(variant.method, served, variant.drafts) + confidence
            for variant in contender.variants(request)
        }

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
        destination = destination_for(pair, scratch, overwrite=False)
        kind = gguf_type_for(pair, None, self.request.dtype) if layout is Format.GGUF else None
        return str(write_export(pair, config, destination, layout, reporter.stage, link=True, gguf_type=kind).served)

    def _start(self, stack: ExitStack, command: list[str], optional: list[str], name: str) -> str:
        environment = dict(self.engine.environment)
        try:
            return stack.enter_context(launched(command + optional, environment, name, self.reporter))
        except StartError as error:
            if not optional or optional[0] not in str(error):
                raise
        return stack.enter_context(launched(command, environment, name, self.reporter))

    def _measure(self, client: ServerClient, variant: Variant) -> Iterator[Record]:
        if not self.passes_done:
            self.reporter.add_facts(BenchFacts(is_steady=True))
            self.reporter.add_facts(RunFacts(engine_version=f"{self.engine.label} {client.version()}"))
            prompts = with_own_answers(self.request.prompts, partial(self._greedy_texts, client))
            self.request = self.request.model_copy(update={"prompts": prompts})
        client.request = self.request  # Every server gets the same earlier answers.
        for concurrency in self.request.concurrencies:
            yield from self._pass(client, variant.model_copy(update={"concurrency": concurrency}))
            self.passes_done += 1

    def _greedy_texts(self, client: ServerClient, prompts: list[Prompt]) -> list[str]:
        self.reporter.stage("Answering earlier turns")
        with ThreadPoolExecutor(max(self.request.concurrencies)) as pool:
            return list(pool.map(lambda prompt: retried(partial(client.greedy_text, prompt), self.reporter), prompts))

    def _pass(self, client: ServerClient, variant: Variant) -> Iterator[Record]:
        """Every prompt once, with `variant.concurrency` requests open throughout."""
        count = len(self.request.prompts)
        self.reporter.stage(f"Warming up: {variant.label}", self.passes_done / self.passes)
        failed = FailureCount(count, self.reporter)
        load = SteadyLoad(client, variant, failed, partial(self._report_failures, variant))
        load.warm_up()
        counter = PassCounter(client)
        per_request: list[Acceptance] = []
        tokens, scraped = 0, time.monotonic()
        skips_steps = not variant.is_baseline and (
            not Method(variant.method).always_drafts or self.request.min_confidence
        )
        for done, record in enumerate(map(self._over_all_steps, load.measure()) if skips_steps else load.measure(), 1):
            yield record
            per_request += filter(None, [record.acceptance])
            tokens += record.new_tokens
            fraction = (self.passes_done + done / count) / self.passes
            self.reporter.stage(f"{variant.label}: {plural(count, 'prompt')}", fraction)
            if not (per_request or skips_steps) and time.monotonic() - scraped > COUNTER_INTERVAL_S:
                self._report_counted(variant, counter.so_far())
                scraped = time.monotonic()
        tokens += failed.wasted_tokens + load.filler_tokens
        counted, caveats = counter.final(tokens, per_request)
        counted = counted.over_all_steps(tokens - count) if counted and skips_steps else counted
        self._report_counted(variant, counted)
        has_block = variant.method in (Method.DFLASH, Method.DSPARK) and self.request.url
        if has_block and per_request and max(each.drafts for each in per_request) == self.engine.default_drafts:
            caveats.append(
                f"The server drafts {self.engine.default_drafts} tokens a step, which is its default. "
                "A DFlash drafter is trained for its block size less one."
            )
        if variant.is_baseline and (per_request or counted):
            caveats.append("The baseline server speculates too, so the speed-up is not against plain decoding.")
        if not variant.is_baseline and not per_request and not (counted or counter.was_reset or counter.is_impossible):
            caveats.append("The server reported no speculation. Was it started with a drafter, and with metrics on?")
        for caveat in caveats:
            self.reporter.note(caveat)

    def _over_all_steps(self, record: Record) -> Record:
        """So that a lookup's acceptance length means what any other method's does."""
        is_known_none = self.engine.omits_counts_without_drafts and not self.request.url
        counts = record.acceptance or (Acceptance.of_steps([], 0, 0) if is_known_none else None)
        return record.model_copy(update={"acceptance": counts and counts.over_all_steps(record.new_tokens - 1)})

    def _report_counted(self, variant: Variant, counted: Acceptance | None) -> None:
        if counted != self.counted.get(variant):
            self.counted = {v: a for v, a in (self.counted | {variant: counted}).items() if a}
            self.reporter.add_facts(BenchFacts(counted=list(self.counted.items())))

    def _report_failures(self, variant: Variant, failures: Failures) -> None:
        if failures != self.failures.get(variant, Failures()):
            self.failures[variant] = failures
            self.reporter.add_facts(BenchFacts(failures=list(self.failures.items())))
