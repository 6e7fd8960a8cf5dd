"""The checkup."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from dflash_core.api.options import prompts_and_trace
from dflash_core.api.running import finished_job
from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.checkup.facts import Step
from dflash_core.checkup.kind import CHECKUP
from dflash_core.checkup.request import checkup_request, notice
from dflash_core.config.config import Config
from dflash_core.finding import Finding
from dflash_core.hardware.cards import given_cards
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import Prompts
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, Dtype, ReasoningEffort, TraceOptions
from dflash_core.stats.intervals import Estimate


@dataclass(frozen=True)
class CheckupResult:
    run_id: int
    outcome: str
    """ready, weak, inconclusive, unknown or faulty."""
    verdict: str
    config: Config
    acceptance_length: Estimate | None
    command: list[str] | None
    findings: list[Finding]
    steps: list[Step]


def checkup(
    pair: Pair,
    config: Config | None = None,
    *,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    export: str | os.PathLike[str] | None = None,
    card: str | None = None,
    thinking: bool | None = None,
    reasoning_effort: ReasoningEffort | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> CheckupResult:
    """From a bare file to a verdict and a serving command. `progress` is first told what will be loaded."""
    config = config or generate_config(pair)
    request = checkup_request(
        pair,
        config,
        max_new_tokens=max_new_tokens,
        export=None if export is None else str(pasted_path(os.fspath(export))),
        cards=given_cards(card, None, None),
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        **prompts_and_trace(prompts, pair, pair.target, tracing),
    )
    progress(notice(pair, config), None)
    job = finished_job(CHECKUP, request, progress, name)
    facts = (found := job.result()).facts
    about = (job.run_id, str(found.outcome), str(found.verdict), found.config or config)
    return CheckupResult(*about, found.acceptance_length, facts.command, facts.findings, facts.steps)
