"""A job's memory plan: its limits, taken from its prompts, and whether it fits the cards that it may use."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.dflash.drafter import read_drafter
from dflash_core.limits import require_block_size, require_context
from dflash_core.measure.gpus import Gpu, chosen_gpus
from dflash_core.pair.pair import Pair, open_model
from dflash_core.plan.builtin import TRACE_BATCH_TOKENS
from dflash_core.plan.cards import Card, cards_of, this_cpu
from dflash_core.plan.methods import SpeculatorMemory, dflash, other_method
from dflash_core.plan.planner import Plan
from dflash_core.plan.prompts import least_lengths, prompt_lengths
from dflash_core.plan.setting import Setting
from dflash_core.settings import words
from dflash_core.store import runs, traces
from dflash_core.target.target import Target, read_target
from dflash_core.workload.request import BenchRequest, Engine, JobRequest, Method

TEMPLATE_TOKENS = 1024
"""Room in a server's context for what the chat template adds, such as a default system prompt."""
CONTEXT_STEP = 1024
OWN_PLACEMENT = re.compile(r"parallel|offload|quantization|^--?(tp|dp|pp|ep|q)\b")


class DoesNotFitError(InputError):
    """By arithmetic, which the user can overrule."""


@dataclass(frozen=True)
class MemoryDemand:
    """What a job will ask of memory."""

    request: JobRequest
    engine: Engine
    """The one that holds the target. A calibration's and a replay's is the built-in one."""
    target: Target
    runs: list[tuple[SpeculatorMemory, Setting]]
    """One for each way of speculating, which load one after another. They share their limits."""

    def cards(self, gpus: list[Gpu], as_if_idle: bool = False) -> list[Card]:
        """Empty where the memory is unknown, or the operator's flags place a server in ways that are not modelled."""
        if not self.engine.is_server:
            return cards_of(gpus, as_if_idle) if gpus else [this_cpu()]
        flags = words(f"DFLASH_LENS_{self.engine.upper()}_FLAGS")
        is_operators = any(flag.startswith("-") and OWN_PLACEMENT.search(flag) for flag in flags)
        return [] if is_operators else cards_of(gpus, as_if_idle)

    def plan(self, cards: list[Card]) -> Plan | None:
        """Of the run that needs the most."""
        plans = [Plan(self.engine, self.target, *run, cards) for run in self.runs] if cards else []
        return max(plans, key=lambda plan: (plan.fits is False, plan.need_bytes or 0), default=None)

    def refusal(self, plan: Plan | None) -> str | None:
        """An estimate offloads what does not fit, and a target that was traced before may not have to load at all."""
        if plan is None or plan.fits is not False or self.request.estimate or _was_traced(self.request):
            return None
        return f"This job does not fit {self.engine.label if self.engine.is_server else 'in memory'}. {plan.verdict}"

    def require_fit(self, plan: Plan | None) -> None:
        if not self.request.skip_memory_check and (refusal := self.refusal(plan)):
            raise DoesNotFitError(f"{refusal} That is arithmetic: to try anyway, skip the memory check.")

    def plan_when_idle(self) -> Plan | None:
        """For a job that is still to be queued, when its cards may be held by those before it."""
        return self.plan(self.cards(chosen_gpus(self.request.gpus), as_if_idle=True))


def memory_demand(request: JobRequest, opened: Callable[[str], Checkpoint] = open_model) -> MemoryDemand:
    """For a job that loads its target on this machine. Raises InputError for one beyond the limits of every job."""
    target = read_target(opened(request.target or ""))
    lengths = [length + request.max_new_tokens for length in prompt_lengths(target.checkpoint, request.prompts)]
    config = Config(request.config or {}, {})
    _require_limits(request, target, config)

    def speculator(method: str) -> SpeculatorMemory:
        if method == Method.DFLASH:
            return dflash(Pair(read_drafter(opened(request.drafter or ""), bare=True), target), config)
        eagle3 = request.eagle3 if isinstance(request, BenchRequest) else None
        return other_method(Method(method), target, opened(eagle3) if eagle3 else None)

    if not isinstance(request, BenchRequest) or request.uses_traces:
        setting = Setting(
            context_length=max(*lengths, min(TRACE_BATCH_TOKENS, len(lengths) * max(lengths))),
            concurrency=max(1, min(len(lengths), TRACE_BATCH_TOKENS // min(lengths))),
            drafts=1,
            dtype=request.dtype,
            is_tracing=True,
        )
        return MemoryDemand(request, Engine.TORCH, target, [(speculator(Method.DFLASH), setting)])

    variants = request.variants(config.spec.drafts if Method.DFLASH in request.methods else 0)
    speculators = {method: speculator(method) for method in request.methods}
    concurrency, context = max(request.concurrencies), max(lengths)
    if request.engine.is_server:
        needed = context + TEMPLATE_TOKENS + 1 + max(variant.drafts for variant in variants)
        context = request.server.context_length or _served_context(needed, target, request)
    shared: dict[str, Any] = request.server.model_dump() | {
        "context_length": context,
        "concurrency": concurrency,
        "dtype": request.dtype,
        "request_tokens": round(fmean(sorted(lengths)[-concurrency:])),
        "prompt_tokens": max(lengths) - request.max_new_tokens,
    }
    each = [
        (speculators[Method(v.method)], Setting(**shared, drafts=max(1, v.drafts), tree_budget=v.tree_budget))
        for v in variants
    ]
    return MemoryDemand(request, request.engine, target, each)


def _require_limits(request: JobRequest, target: Target, config: Config) -> None:
    """The worker counts the prompts again with the chat template."""
    require_block_size(config["block_size"] or 0)
    new_tokens = 1 if request.estimate else request.max_new_tokens
    for index, length in enumerate(least_lengths(target.checkpoint, request.prompts)):
        require_context(index, length, new_tokens, target.max_position_embeddings)


def _served_context(needed: int, target: Target, request: BenchRequest) -> int:
    """Rounded up, but never beyond the positions that the server would refuse to exceed."""
    limits = [-(-needed // CONTEXT_STEP) * CONTEXT_STEP, target.max_position_embeddings]
    if request.engine is Engine.SGLANG and Method.DFLASH in request.methods:
        limits.append(Config(request.config or {}, {})["max_position_embeddings"])
    return min(filter(None, limits))


def _was_traced(request: JobRequest) -> bool:
    return request.uses_traces and any(
        run.target == request.target and traces.TRACES_RESOURCE in run.holds and run.status is runs.Status.FINISHED
        for run in runs.recent_runs()
    )


def require_fit(request: JobRequest) -> None:
    """Before a job is queued."""
    demand = memory_demand(request)
    demand.require_fit(demand.plan_when_idle())
