"""A job's memory plan: its limits, taken from its prompts, and whether it fits the cards that it may use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.jobs.drafters import open_contenders, open_requested_pair
from dflash_core.limits import TRACE_BATCH_TOKENS, require_block_size, require_context
from dflash_core.measure.gpus import Gpu, chosen_gpus
from dflash_core.plan.cards import Card, cards_of, this_cpu
from dflash_core.plan.methods import SpeculatorMemory, contender_memory
from dflash_core.plan.planner import Plan
from dflash_core.plan.prompts import least_lengths, prompt_lengths
from dflash_core.plan.setting import Setting
from dflash_core.settings import server_settings
from dflash_core.store import runs, traces
from dflash_core.target.target import Target
from dflash_core.workload.contender import Contender
from dflash_core.workload.prompts import OWN_ANSWER
from dflash_core.workload.request import BenchRequest, JobRequest

TEMPLATE_TOKENS = 1024
"""Room in a server's context for what the chat template adds, such as a default system prompt."""
CONTEXT_STEP = 1024
OWN_PLACEMENT = re.compile(
    r"parallel|offload|quantization|gpu-layers|cpu-moe|override-tensor|cache-type|^--?(tp|dp|pp|ep|q|ngl|ot|ct[kv])\b"
)


class DoesNotFitError(InputError):
    """The plan says that the job does not fit. The user can overrule that."""


@dataclass(frozen=True)
class MemoryDemand:
    """The memory that a job will need."""

    request: JobRequest
    engine: BenchmarkEngine
    """The engine that loads the target."""
    target: Target
    runs: list[tuple[SpeculatorMemory, Setting]]
    """One for each way of speculating. They are loaded one after another, with the same limits."""

    def offered_gpus(self) -> list[Gpu]:
        return [] if self.request.keeps_off_gpus else chosen_gpus(self.request.gpus)

    def cards(self, gpus: list[Gpu], as_if_idle: bool = False) -> list[Card]:
        """Empty where the memory is unknown, or the operator's flags place a server in ways that are not modelled."""
        if not self.engine.is_server:
            return cards_of(gpus, as_if_idle) if gpus else [this_cpu()]
        flags = server_settings(self.engine.name).flags
        is_operators = any(flag.startswith("-") and OWN_PLACEMENT.search(flag) for flag in flags)
        return [] if is_operators else cards_of(gpus, as_if_idle)

    def plan(self, cards: list[Card]) -> Plan | None:
        """The plan of the run that needs the most memory."""
        plans = [Plan(self.engine, self.target, *run, cards) for run in self.runs] if cards else []
        return max(plans, key=lambda plan: (plan.fits is False, plan.need_bytes or 0), default=None)

    def refusal(self, plan: Plan | None) -> str | None:
        """The reason to refuse the job, or None.

        With answers from a file the target is offloaded, and a target that was traced before may not have to be loaded.
        Neither is refused.
        """
        if plan is None or plan.fits is not False or self.request.answers_from_file:
            return None
        if self.engine.uses_traces and _was_traced(self.request.target):
            return None
        return f"This job does not fit {self.engine.label if self.engine.is_server else 'in memory'}. {plan.verdict}"

    def require_fit(self, plan: Plan | None) -> None:
        if not self.request.skip_memory_check and (refusal := self.refusal(plan)):
            raise DoesNotFitError(f"{refusal} That is calculated, not measured: to try anyway, skip the memory check.")

    def plan_when_idle(self) -> Plan | None:
        """Plan as if the cards were idle, because earlier jobs in the queue may be using them now."""
        return self.plan(self.cards(self.offered_gpus(), as_if_idle=True))


def tracing_demand(request: JobRequest, engine: BenchmarkEngine, opened: Callable[[str], Checkpoint]) -> MemoryDemand:
    """For a job that records a trace. Raises InputError for one beyond the limits of every job."""
    return tracing_demand_of(_contenders(request, opened), request, engine)


def tracing_demand_of(contenders: list[Contender], request: JobRequest, engine: BenchmarkEngine) -> MemoryDemand:
    lengths = _lengths(request, contenders[0].target)
    setting = Setting(
        context_length=max(*lengths, min(TRACE_BATCH_TOKENS, len(lengths) * max(lengths))),
        concurrency=max(1, min(len(lengths), TRACE_BATCH_TOKENS // min(lengths))),
        drafts=1,
        dtype=request.dtype,
        is_tracing=True,
    )
    return MemoryDemand(
        request, engine, contenders[0].target, [(contender_memory(each), setting) for each in contenders]
    )


def decoding_demand(
    request: BenchRequest, engine: BenchmarkEngine, opened: Callable[[str], Checkpoint]
) -> MemoryDemand:
    """For a live benchmark. Raises InputError for one beyond the limits of every job."""
    contenders = _contenders(request, opened)
    lengths = _lengths(request, contenders[0].target)
    target, memories = contenders[0].target, [contender_memory(each) for each in contenders]
    if not engine.is_server:  # It takes turns among them for each prompt.
        memories = [replace(own, beside=tuple(each for each in memories if each is not own)) for own in memories]
    ways = [(own, v) for own, each in zip(memories, contenders, strict=True) for v in each.variants(request)]
    concurrency, context = max(request.concurrencies), max(lengths)
    if isinstance(engine, ServerEngine):
        needed = context + TEMPLATE_TOKENS + 1 + max(variant.drafts for _, variant in ways)
        own_limits = [each.config["max_position_embeddings"] for each in memories if each.config]
        limits = (target.max_position_embeddings, *own_limits * engine.limits_context_to_drafter)
        context = request.server.context_length or _served_context(needed, *limits)
    shared: dict[str, Any] = request.server.model_dump() | {
        "context_length": context,
        "concurrency": concurrency,
        "dtype": request.dtype,
        "request_tokens": round(fmean(sorted(lengths)[-concurrency:])),
        "prompt_tokens": max(lengths) - request.max_new_tokens,
    }
    each = [(own, Setting(**shared, drafts=max(1, v.drafts), tree_budget=v.tree_budget)) for own, v in ways]
    return MemoryDemand(request, engine, target, each)


def _contenders(request: JobRequest, opened: Callable[[str], Checkpoint]) -> list[Contender]:
    if isinstance(request, BenchRequest):
        return open_contenders(request, opened)
    return [Contender.of(*open_requested_pair(request, opened))]


def _lengths(request: JobRequest, target: Target) -> list[int]:
    """The tokens of each prompt with its answers."""
    _require_limits(request, target, Config(request.config or {}, {}))
    lengths = prompt_lengths(target.checkpoint, request.prompts)
    answers = [1 + prompt.messages.count(OWN_ANSWER) for prompt in request.prompts]
    return [length + count * request.max_new_tokens for length, count in zip(lengths, answers, strict=True)]


def _require_limits(request: JobRequest, target: Target, config: Config) -> None:
    """An early check from the prompts' least lengths. The worker counts again, with the chat template."""
    require_block_size(config["block_size"] or 0)
    new_tokens = 1 if request.answers_from_file else request.max_new_tokens
    for index, length in enumerate(least_lengths(target.checkpoint, request.prompts)):
        require_context(index, length, new_tokens, target.max_position_embeddings)


def _served_context(needed: int, *position_limits: int | None) -> int:
    """The context length for a server: rounded up, but never beyond the positions that it allows."""
    return min(filter(None, [-(-needed // CONTEXT_STEP) * CONTEXT_STEP, *position_limits]))


def _was_traced(target: str | None) -> bool:
    return any(
        run.target == target
        and traces.TRACES_RESOURCE in run.holds
        and run.status in (runs.Status.FINISHED, runs.Status.STOPPED)
        and run.facts.target_sha256
        for run in runs.recent_runs()
    )
