"""Benchmarks, calibration and the score of a checkpoint."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Unpack

from dflash_core.api.options import prompts_and_trace
from dflash_core.api.running import finished_job
from dflash_core.benchmark.comparison import ComparedRun, read_exported
from dflash_core.benchmark.gates import GateResult, gates_for
from dflash_core.benchmark.kind import BENCHMARK, benchmark_request
from dflash_core.benchmark.likeness import Condition
from dflash_core.benchmark.long_prompts import USUAL_PROMPTS_A_LENGTH
from dflash_core.benchmark.request import DEFAULT_ENGINE
from dflash_core.benchmark.summary import Summary
from dflash_core.calibration.kind import CALIBRATION
from dflash_core.calibration.request import calibration_request, starting_point
from dflash_core.calibration.verdict import Outcome
from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.config.config import Config
from dflash_core.errors import InputError, RunError
from dflash_core.kinds import load_results
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_model
from dflash_core.prompts.given import Prompts
from dflash_core.review import review
from dflash_core.review.runnable import require_no_errors
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, Dtype, ReasoningEffort, Sampling, TraceOptions
from dflash_core.stats.intervals import Estimate
from dflash_core.target.target import read_target
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.training.records import StepStatus
from dflash_core.training.results import flat_figures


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
    by_context: dict[int, Figures] = field(default_factory=dict)
    """The best setting's, at each of `context_lengths`."""
    gates: list[GateResult] = field(default_factory=list)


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
    context_lengths: Sequence[int] = (),
    prompts_per_length: int = USUAL_PROMPTS_A_LENGTH,
    sampling: Sampling | None = None,
    thinking: bool | None = None,
    reasoning_effort: ReasoningEffort | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    url: str | None = None,
    baseline_url: str | None = None,
    api_key: str = "",
    min_acceptance_length: float | None = None,
    against: int | str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    against_contender: str | None = None,
    allow_difference: Sequence[str] = (),
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> BenchmarkResult:
    """Measure acceptance and speed, under `config` or else the generated one. With `url`, no pair is needed."""
    if pair and config is None and pair.drafter.kind.has_config:
        if not url:
            require_no_errors(review.review_config(pair), pair)  # As in `bench`, the drafter's own file must be sound.
        config = generate_config(pair)
    request = benchmark_request(
        pair,
        config,
        engine=engine,
        max_new_tokens=max_new_tokens,
        draft_lengths=draft_lengths,
        tree_budgets=tree_budgets,
        concurrencies=concurrencies,
        sampling=sampling,
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        url=url,
        baseline_url=baseline_url,
        context_lengths=context_lengths,
        prompts_per_length=prompts_per_length,
        **prompts_and_trace(prompts, pair, pair.target if pair else None, tracing),
    )
    if unknown := [each for each in allow_difference if each not in list(Condition)]:
        raise InputError(f"allow_difference takes {', '.join(Condition)}, not {unknown[0]!r}.")
    allowed = list(map(Condition, allow_difference))
    gates = gates_for(
        request, min_acceptance_length, _reference(against), max_drop, against_contender, allowed, progress
    )
    job = finished_job(BENCHMARK, request, progress, name, api_key)
    results = job.result()
    if results.best is None:
        raise RunError(f"Run {job.run_id} measured nothing. {' '.join(results.remarks)}")
    variants = [Figures(**_figures(summary)) for summary in results.summaries if not summary.variant.is_baseline]
    curve = {point.context_length: Figures(**_figures(point.summary)) for point in results.best_curve}
    return BenchmarkResult(
        **_figures(results.best),
        run_id=job.run_id,
        variants=variants,
        remarks=results.remarks,
        by_context=curve,
        gates=gates.results(ComparedRun.of(results)),
    )


def _reference(against: int | str | os.PathLike[str] | None) -> ComparedRun | None:
    if isinstance(against, int):
        return ComparedRun.of(load_results(against))
    return None if against is None else read_exported(Path(against))


def _figures(summary: Summary) -> dict[str, Any]:
    sources = (summary, summary.variant)
    return {f.name: next(getattr(s, f.name) for s in sources if hasattr(s, f.name)) for f in fields(Figures)}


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


def calibrate(
    pair: Pair,
    config: Config | None = None,
    *,
    prompts: Prompts | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    thinking: bool | None = None,
    reasoning_effort: ReasoningEffort | None = None,
    dtype: Dtype = "auto",
    answers_from_file: bool = False,
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    name: str = "",
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> CalibrationResult:
    """Recover the hidden settings by measurement, starting from `config` or else the generated one."""
    start = starting_point(pair, config or generate_config(pair))
    request = calibration_request(
        pair,
        start,
        max_new_tokens=max_new_tokens,
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        **{"answers_from_file": answers_from_file} | prompts_and_trace(prompts, pair, pair.target, tracing),
    )
    job = finished_job(CALIBRATION, request, progress, name)
    if (found := job.result().found) is None:
        raise RunError(f"Run {job.run_id} finished without a result.")
    measured = found.applied_to(start) if found.is_trusted else None
    return CalibrationResult(job.run_id, found.outcome, found.verdict, measured, found.before, found.after)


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
    reasoning_effort: ReasoningEffort | None = None,
    dtype: Dtype = "auto",
    gpus: Sequence[int] = (),
    skip_memory_check: bool = False,
    progress: Progress = no_progress,
    **tracing: Unpack[TraceOptions],
) -> dict[str, float]:
    """Score one checkpoint as `track` does, and return numbers for a log. Without `gpus` it uses the CPU."""
    opened = read_target(open_model(os.fspath(target)))
    request = training_request(
        [open_model(os.fspath(checkpoint)).location],
        opened,
        against,
        config=config and config.document,
        max_new_tokens=max_new_tokens,
        drafts=drafts,
        thinking=thinking,
        reasoning_effort=reasoning_effort,
        dtype=dtype,
        gpus=gpus,
        skip_memory_check=skip_memory_check,
        **prompts_and_trace(prompts, None, opened, tracing),
    )
    job = finished_job(TRAINING, request, progress)
    curve = job.result().curve
    row = next((row for row in curve.rows if row.location == request.subject and row.is_present), curve.rows[-1])
    if row.status is not StepStatus.SCORED:
        raise RunError(f"{row.name} is {row.status}. {row.reason}")
    return flat_figures(row, curve) | ({} if row.step is None else {"step": row.step})
