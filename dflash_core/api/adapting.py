"""Adapting a drafter."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.adapting.request import adapt_request
from dflash_core.api.options import prompts_and_trace
from dflash_core.api.running import finished_job
from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config import Config
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import Prompts, given_prompts
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, Dtype, ReasoningEffort, TraceOptions
from dflash_core.stats.intervals import Estimate


@dataclass(frozen=True)
class AdaptationResult:
    """After a hand-over, it has only a verdict and commands."""

    run_id: int
    verdict: str
    commands: list[str]
    exported: Path | None
    outcome: str | None = None
    """better, worse or inconclusive."""
    before: Estimate | None = None
    after: Estimate | None = None
    gain: Estimate | None = None
    """Acceptance length on the prompts that judge it."""
    gain_on_others: Estimate | None = None
    """On the kept prompts, or else the built-in ones."""


def adapt(
    pair: Pair,
    config: Config | None = None,
    *,
    output: str | os.PathLike[str],
    prompts: Prompts | None = None,
    keep: Prompts | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    export_anyway: bool = False,
    overwrite: bool = False,
    hand_over: bool = False,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    thinking: bool | None = None,
    reasoning_effort: ReasoningEffort | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> AdaptationResult:
    """Train the drafter further on the target's answers to `prompts`, and export it to `output` if it is better."""
    request = adapt_request(
        pair,
        config or generate_config(pair),
        keep=given_prompts(keep) or (),
        output=str(pasted_path(os.fspath(output))),
        steps=steps,
        minutes=minutes,
        learning_rate=learning_rate,
        seed=seed,
        export_anyway=export_anyway,
        overwrite=overwrite,
        hand_over=hand_over,
        max_new_tokens=max_new_tokens,
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        **prompts_and_trace(prompts, pair, pair.target, tracing),
    )
    job = finished_job(ADAPTATION, request, progress, name)
    facts, verdict = (stored := job.result()).facts, " ".join(stored.verdict)
    about = (job.run_id, verdict, facts.commands, Path(facts.served) if facts.served else None)
    if (found := facts.adaptation) is None:
        return AdaptationResult(*about)
    own, others = found.own, found.others
    lengths = (own.before.estimate, own.after.estimate, own.gain)
    return AdaptationResult(*about, found.outcome.value, *lengths, others.gain if others else None)
