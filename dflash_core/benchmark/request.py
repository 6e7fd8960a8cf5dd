"""What a benchmark is asked, and the memory that this needs."""

from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, PositiveInt, field_validator

from dflash_core.engines.registry import engine_named
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.hardware.plan.methods import contender_memory
from dflash_core.hardware.plan.setting import Setting
from dflash_core.hosts import server_root
from dflash_core.jobs.devices import MemoryDemand, request_lengths
from dflash_core.jobs.tracing import tracing_demand
from dflash_core.limits import MAX_CONCURRENCY, MAX_DRAFTS, MAX_TREE_BUDGET
from dflash_core.pair.content import Opener
from dflash_core.pair.pair import open_model
from dflash_core.runs.contender import Contender, open_contenders
from dflash_core.runs.records import Variant
from dflash_core.runs.request import ContenderRequest, JobRequest, Method, Sampling

DEFAULT_ENGINE = "torch"


class BenchRequest(JobRequest, frozen=True):
    engine: str = DEFAULT_ENGINE
    sampling: Sampling = Sampling()
    draft_lengths: list[Annotated[int, Field(ge=1, le=MAX_DRAFTS)]] = Field(default=[])
    """Empty means each drafter's own: what its block gives, or 3 without one."""
    tree_budgets: list[Annotated[int, Field(ge=1, le=MAX_TREE_BUDGET)]] = Field(default=[])
    concurrencies: list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]] = Field(default=[1], min_length=1)
    contenders: list[ContenderRequest] = Field(default=[ContenderRequest(method=Method.DFLASH)], min_length=1)
    """For a running server, one that only labels what it runs."""
    min_confidence: float = Field(default=0, ge=0, le=1)
    """A drafter with a confidence head cuts its block before the first draft that it rates lower."""
    replay_run: int | None = None
    """The server run whose acceptance a replay checks."""
    url: str | None = None
    baseline_url: str | None = None
    timeout_s: float = Field(default=300, gt=0)
    """How long a server may go without sending a token."""
    context_lengths: list[PositiveInt] = Field(default=[])
    """In tokens. The prompts were built to these lengths, and each one's category names its own."""
    price_per_hour: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Of the machine, for a choice's costs."""
    usual_load: int | None = Field(default=None, ge=1, le=MAX_CONCURRENCY)
    """The requests at once that a choice's command is for, on an engine that has one draft length for all loads."""

    @field_validator("draft_lengths", "tree_budgets", "concurrencies", "context_lengths")
    @classmethod
    def _each_once(cls, values: list[Any]) -> list[Any]:
        """A value that came twice would put two passes' records under one name."""
        return list(dict.fromkeys(values))

    @field_validator("url", "baseline_url")
    @classmethod
    def _as_server_root(cls, url: str | None) -> str | None:
        return server_root(url) if url and url.strip() else None

    @property
    def urls(self) -> list[str]:
        """The running servers that it measures."""
        return [url for url in (self.url, self.baseline_url) if url]

    def variants_of(self, contender: Contender) -> list[Variant]:
        """Its settings that are to be measured, one request at a time."""
        return [
            Variant(method=contender.method, checkpoint=contender.name, drafts=drafts, tree_budget=budget)
            for drafts in self.draft_lengths or [contender.usual_drafts]
            for budget in [0, *(self.tree_budgets if contender.builds_trees else ())]
        ]

    def min_confidence_of(self, contender: Contender) -> float:
        return self.min_confidence if contender.rates_drafts else 0.0

    @property
    def starts(self) -> int:
        """Of a server that we launch: one for each contender and draft length, and one for their baseline."""
        is_launched = engine_named(self.engine).is_server and not self.url
        return len(self.contenders) * max(1, len(self.draft_lengths)) + 1 if is_launched else 0


TEMPLATE_TOKENS = 1024
"""Room in a server's context for what the chat template adds, such as a default system prompt."""
CONTEXT_STEP = 1024


def benchmark_demand(request: BenchRequest, opened: Opener = open_model) -> MemoryDemand | None:
    """None for a running server: even a loopback URL may be a tunnel to another machine."""
    if request.urls:
        return None
    engine, contenders = engine_named(request.engine), open_contenders(request, opened)
    if engine.uses_traces:
        return tracing_demand(request, contenders)
    lengths = request_lengths(request, contenders)
    target, memories = contenders[0].target, [contender_memory(each) for each in contenders]
    if not engine.is_server:  # It takes turns among them for each prompt.
        memories = [replace(own, beside=tuple(each for each in memories if each is not own)) for own in memories]
    ways = [(own, v) for own, each in zip(memories, contenders, strict=True) for v in request.variants_of(each)]
    concurrency, context = max(request.concurrencies), max(lengths)
    if isinstance(engine, ServerEngine):
        needed = context + TEMPLATE_TOKENS + 1 + max(variant.drafts for _, variant in ways)
        own_limits = [each.config["max_position_embeddings"] for each in memories if each.config]
        limits = (target.max_position_embeddings, *(own_limits if engine.limits_context_to_drafter else ()))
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


def _served_context(needed: int, *position_limits: int | None) -> int:
    """The context length for a server: rounded up, but never beyond the positions that it allows."""
    return min(filter(None, [-(-needed // CONTEXT_STEP) * CONTEXT_STEP, *position_limits]))
