"""The public `benchmark`, `calibrate` and `evaluate`: start a job, wait for it, and return its result."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.config.config import Config
from dflash_core.errors import InputError, RunError
from dflash_core.intervals import Estimate
from dflash_core.jobs.job import require_finished
from dflash_core.jobs.kinds.benchmark import BENCHMARK, benchmark_request, default_prompts
from dflash_core.jobs.kinds.calibration import CALIBRATION, calibration_request, starting_point
from dflash_core.jobs.kinds.training import TRAINING, training_request
from dflash_core.jobs.launch import start_job
from dflash_core.jobs.training.results import flat_figures
from dflash_core.measure.summary import Summary
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_model
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.settings import current_settings
from dflash_core.target.target import read_target
from dflash_core.workload.calibration import Outcome
from dflash_core.workload.prompt_files.conversations import as_prompt
from dflash_core.workload.prompt_files.reading import open_prompts, turns_to_run
from dflash_core.workload.prompts import Prompt
from dflash_core.workload.request import DEFAULT_ENGINE, DEFAULT_NEW_TOKENS, Dtype, Sampling
from dflash_core.workload.training import StepStatus

Prompts = str | os.PathLike[str] | Sequence[str | Prompt]
"""A prompts file or a data set on the Hub, or a list of prompts. A string in a list is one user turn."""


@dataclass(frozen=True)
class Figures:
    """The figures of one way of speculating. A figure is None where it was not measured."""

    label: str
    drafts: int
    tree_budget: int
    concurrency: int
    acceptance_length: Estimate | None
    acceptance_rate: Estimate | None
    tokens_per_s: Estimate | None
    speedup: Estimate | None
    baseline_tokens_per_s: float | None
    identical_outputs: bool | None
    by_position: list[float]


@dataclass(frozen=True)
class BenchmarkResult(Figures):
    """Its own figures are those of the best setting."""

    run_id: int
    variants: list[Figures]
    remarks: list[str]


@dataclass(frozen=True)
class CalibrationResult:
    run_id: int
    outcome: Outcome
    verdict: str
    config: Config | None
    """The measured config, with each value's origin. None unless the outcome is trusted."""
    before: Estimate
    after: Estimate
    """Acceptance length on the held-out prompts."""


def benchmark(
    pair: Pair | None = None,
    config: Config | None = None,
    *,
    engine: str = DEFAULT_ENGINE,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    draft_lengths: Sequence[int] = (),
    tree_budgets: Sequence[int] = (),
    concurrencies: Sequence[int] = (1,),
    sampling: Sampling | None = None,
    thinking: bool | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    url: str | None = None,
    baseline_url: str | None = None,
    api_key: str = "",
    name: str = "",
    progress: Progress = no_progress,
) -> BenchmarkResult:
    """Measure acceptance and speed, under `config` or else the generated one. With `url`, no pair is needed."""
    if pair and config is None:
        if not url:
            require_no_errors(review_config(pair), pair)  # As `bench` does: the drafter's own file must be sound.
        config = generate_config(pair)
    request = benchmark_request(
        pair,
        config,
        engine=engine,
        prompts=given_prompts(prompts),
        max_new_tokens=max_new_tokens,
        draft_lengths=draft_lengths,
        tree_budgets=tree_budgets,
        concurrencies=concurrencies,
        sampling=sampling,
        thinking=thinking,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        url=url,
        baseline_url=baseline_url,
    )
    job = start_job(BENCHMARK, request, api_key or current_settings().api_key.get_secret_value(), name)
    require_finished(job.wait(progress))
    results = job.result()
    if results.best is None:
        raise RunError(f"Run {job.run_id} measured nothing. {' '.join(results.remarks)}")
    variants = [Figures(**_figures(summary)) for summary in results.summaries if not summary.variant.is_baseline]
    return BenchmarkResult(
        **_figures(results.best.summary), run_id=job.run_id, variants=variants, remarks=results.remarks
    )


def calibrate(
    pair: Pair,
    config: Config | None = None,
    *,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    thinking: bool | None = None,
    dtype: Dtype = "auto",
    answers_from_file: bool = False,
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    name: str = "",
    progress: Progress = no_progress,
) -> CalibrationResult:
    """Recover the hidden settings by measurement, starting from `config` or else the generated one."""
    start = starting_point(pair, config or generate_config(pair))
    request = calibration_request(
        pair,
        start,
        prompts=given_prompts(prompts) or default_prompts(pair),
        max_new_tokens=max_new_tokens,
        thinking=thinking,
        dtype=dtype,
        answers_from_file=answers_from_file,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
    )
    job = start_job(CALIBRATION, request, name=name)
    require_finished(job.wait(progress))
    if (found := job.result().found) is None:
        raise RunError(f"Run {job.run_id} finished without a result.")
    measured = found.applied_to(start) if found.is_trusted else None
    return CalibrationResult(job.run_id, found.outcome, found.verdict, measured, found.before, found.after)


def given_prompts(prompts: Prompts | None) -> list[Prompt] | None:
    if prompts is None:
        return None
    if isinstance(prompts, str | os.PathLike):
        read = open_prompts(os.fspath(prompts))
        for warning in (*read.warnings, *turns_to_run(read.prompts, all_turns=False)[1]):
            logging.getLogger(__name__).warning(warning)
        return read.prompts
    if not (found := [as_prompt(each, f"Prompt {number}") for number, each in enumerate(prompts, start=1)]):
        raise InputError("The list of prompts is empty. Leave it out to use the built-in ones.")
    return found


def _figures(summary: Summary) -> dict[str, Any]:
    sources = (summary, summary.variant)
    return {f.name: next(getattr(s, f.name) for s in sources if hasattr(s, f.name)) for f in fields(Figures)}


def evaluate(
    checkpoint: str | os.PathLike[str],
    target: str | os.PathLike[str],
    config: Config | None = None,
    *,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    drafts: int | None = None,
    against: str | None = None,
    thinking: bool | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    progress: Progress = no_progress,
) -> dict[str, float]:
    """Score one checkpoint as `track` does, and return numbers for a log. Without `gpus` it uses the CPU."""
    request = training_request(
        [open_model(os.fspath(checkpoint)).location],
        read_target(open_model(os.fspath(target))),
        against,
        config=config and config.document,
        prompts=given_prompts(prompts) or default_prompts(None),
        max_new_tokens=max_new_tokens,
        drafts=drafts,
        thinking=thinking,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
    )
    job = start_job(TRAINING, request)
    require_finished(job.wait(progress))
    curve = job.result().curve
    row = next((row for row in curve.rows if row.location == request.drafter), curve.rows[-1])
    if row.status is not StepStatus.SCORED:
        raise RunError(f"{row.name} is {row.status}. {row.reason}")
    return flat_figures(row, curve) | ({} if row.step is None else {"step": row.step})
