"""What must be equal in two benchmarks for a change in acceptance to be their drafters' doing."""

from enum import StrEnum

from dflash_core.benchmark.advice import THINKING
from dflash_core.benchmark.facts import BenchFacts
from dflash_core.benchmark.request import BenchRequest
from dflash_core.engines.registry import engine_named
from dflash_core.formatting import format_value
from dflash_core.runs.records import METHOD_LABELS, Variant
from dflash_core.runs.request import TraceSource


class Condition(StrEnum):
    """A condition that changes acceptance. Each is named after its flag."""

    TARGET = "target"
    ENGINE = "engine"
    METHOD = "method"
    DRAFTS = "drafts"
    TREE_BUDGET = "tree-budget"
    MAX_NEW_TOKENS = "max-new-tokens"
    THINKING = "thinking"
    REASONING_EFFORT = "reasoning-effort"
    SAMPLING = "sampling"
    DTYPE = "dtype"
    KV_CACHE_DTYPE = "kv-cache-dtype"
    MIN_CONFIDENCE = "min-confidence"
    ANSWERS_FROM_FILE = "answers-from-file"
    TRACE_WITH = "trace-with"


Side = tuple[BenchRequest, BenchFacts, Variant]
"""One setting of one run. The variant's drafts are 0 while they are not known."""
Differences = dict[Condition, str]
"""For each condition that differs, its two values in words."""


def differences(own: Side, other: Side) -> Differences:
    """What a run that has not started cannot know yet, such as an attached server's draft length, is left out."""
    ours, theirs = _conditions(*own), _conditions(*other)
    (request, facts, _), (other_request, other_facts, _) = own, other
    if facts.content and other_facts.content and facts.target_sha256 == other_facts.target_sha256:
        ours[Condition.TARGET], theirs[Condition.TARGET] = (
            f"config and tokenizer {each.content[0]}" for each in (facts, other_facts)
        )
    if request.url and not facts.served_model and other_request.url:
        ours[Condition.TARGET] = None
    if not facts.dtype and request.dtype == other_request.dtype:  # Such as auto, which is settled when it runs.
        ours[Condition.DTYPE] = None
    if theirs[Condition.TRACE_WITH] is None:  # A server, which differs as an engine.
        ours[Condition.TRACE_WITH] = None
    return {
        name: f"{value} against {theirs[name] or 'unknown'}"
        for name, value in ours.items()
        if value is not None and value != theirs[name]
    }


def _conditions(request: BenchRequest, facts: BenchFacts, variant: Variant) -> dict[Condition, str | None]:
    engine, sampling = engine_named(request.engine), request.sampling
    weights = facts.target_sha256 and f"weights {facts.target_sha256[:12]}"
    return {
        Condition.TARGET: f"a server's {facts.served_model or 'model'}" if request.url else weights,
        # Replay gives the very steps of the built-in engine.
        Condition.ENGINE: engine.label if engine.is_server else "the built-in engine",
        Condition.METHOD: METHOD_LABELS.get(variant.method, variant.method),
        Condition.DRAFTS: str(variant.drafts) if variant.drafts else None,
        Condition.TREE_BUDGET: str(variant.tree_budget),
        Condition.MAX_NEW_TOKENS: str(request.max_new_tokens),
        Condition.THINKING: THINKING[request.thinking],
        Condition.REASONING_EFFORT: request.reasoning_effort or THINKING[None],
        Condition.SAMPLING: format_value(sampling.model_dump()) if sampling.temperature else "greedy",
        Condition.DTYPE: facts.dtype or request.dtype,
        Condition.KV_CACHE_DTYPE: request.server.kv_cache_dtype,
        Condition.MIN_CONFIDENCE: f"{request.min_confidence:g}",
        Condition.ANSWERS_FROM_FILE: "on" if request.answers_from_file else "off",
        Condition.TRACE_WITH: None if engine.is_server else _source_of_states(request, facts),
    }


def _source_of_states(request: BenchRequest, facts: BenchFacts) -> str | None:
    """None for a replay that has not chosen yet. One from before there was a choice has only its dtype."""
    has_chosen = facts.dtype or not engine_named(request.engine).uses_traces
    return facts.trace_source or request.trace_source or (TraceSource.BUILTIN if has_chosen else None)


def in_words(found: Differences) -> str:
    return ", ".join(f"{name} ({values})" for name, values in found.items())
