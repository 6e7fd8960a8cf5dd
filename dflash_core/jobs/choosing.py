"""A benchmark that sets several ways of drafting side by side, and its verdict as rows and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dflash_core.engines.registry import benchmark_engine
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.intervals import Estimate
from dflash_core.jobs.drafters import open_contenders
from dflash_core.jobs.kinds.benchmark import benchmark_request
from dflash_core.jobs.results import BENCHMARK_KIND, Results
from dflash_core.jobs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.limits import MAX_DRAFTS
from dflash_core.measure.choice import Choice, Standing, lead_text
from dflash_core.measure.summary import by_category
from dflash_core.pair.pair import ConfiguredPair
from dflash_core.store import runs
from dflash_core.target.target import Target
from dflash_core.workload.records import METHOD_LABELS
from dflash_core.workload.request import BenchRequest, Method

SWEPT_DRAFTS = (1, 3, 7)


def choice_request(
    target: Target, first: ConfiguredPair | None, others: Sequence[str], methods: Sequence[str], **options: Any
) -> BenchRequest:
    """`others` are further drafters, and `methods` those without a file. `options` are `benchmark_request`'s.

    Unless draft lengths are given, all get the same ones: a few usual ones, and each drafter's own.
    """
    if not first and not methods:
        raise InputError("There is nothing to compare. Name a drafter, the target's MTP head or n-gram lookup.")
    request = benchmark_request(
        *first or (None, None),
        target=target.checkpoint.location,
        rank_with=list(others),
        methods=[*[Method.DFLASH] * bool(first), *methods],
        **options,
    )
    if request.draft_lengths:
        return request
    own = {min(each.usual_drafts, MAX_DRAFTS) for each in open_contenders(request)}
    swept = request.model_copy(update={"draft_lengths": sorted({*SWEPT_DRAFTS, *own} - {0})})
    engine = benchmark_engine(request.engine)
    return request if isinstance(engine, ServerEngine) and engine.cannot_sweep(request) else swept


def latest_choice(target: str) -> runs.Run | None:
    """The target's newest benchmark of several contenders."""
    own = (run for run in runs.recent_runs() if run.kind == BENCHMARK_KIND and run.target == target)
    return next(
        (run for run in own if BenchRequest.model_validate_json(runs.load_request(run.id)).contender_count > 1), None
    )


def standing_rows(choice: Choice) -> list[dict[str, str]]:
    rows = [
        {
            "Contender": each.name,
            "Method": METHOD_LABELS[each.summary.variant.method],
            "Drafts": str(each.summary.variant.drafts or NOT_MEASURED),
            "Speed-up": estimate_text(each.summary.speedup, unit="×"),
            "Acceptance length": estimate_text(each.summary.acceptance_length),
            "Leader's lead": lead_text(each.behind) if each.behind else NOT_MEASURED,
            "Draft step, ms": estimate_text(_in_ms(each.summary.draft_s)),
            "Whole step, × plain": estimate_text(each.summary.step_cost),
            "Length to win": _needed_text(each.needed_length),
        }
        for each in choice.standings
    ]
    return measured_columns(rows)


def _in_ms(seconds: Estimate | None) -> Estimate | None:
    return seconds and Estimate(1000 * seconds.value, seconds.margin and 1000 * seconds.margin)


def _needed_text(length: float | None) -> str:
    return NOT_MEASURED if length is None else "out of reach" if math.isinf(length) else f"{length:.2f}"


def category_lengths(results: Results, choice: Choice) -> dict[str, dict[str, Estimate | None]]:
    """By contender and category, the acceptance length at the setting that it is judged by."""
    categories = {name: {s.variant: s for s in found} for name, found in by_category(results.records).items()}
    return {
        each.name: {
            name: found[each.summary.variant].acceptance_length
            for name, found in categories.items()
            if each.summary.variant in found
        }
        for each in choice.standings
    }


def choices_as_json(results: Results) -> list[dict[str, Any]]:
    return [
        {
            "concurrency": choice.concurrency,
            "by": choice.by,
            "ship": choice.ship,
            "verdict": choice.verdict,
            "contenders": [
                _standing_as_json(each, category_lengths(results, choice)[each.name]) for each in choice.standings
            ],
        }
        for choice in results.choices
    ]


def _standing_as_json(standing: Standing, categories: dict[str, Estimate | None]) -> dict[str, Any]:
    summary, is_out_of_reach = asdict(standing.summary), standing.needed_length == math.inf
    return {
        "name": standing.name,
        "variant": standing.summary.variant.model_dump(),
        **{name: summary[name] for name in ("speedup", "acceptance_length", "by_position", "draft_s", "step_cost")},
        "by_category": {name: length and asdict(length) for name, length in categories.items()},
        "behind": standing.behind and asdict(standing.behind),
        "needed_length": None if is_out_of_reach else standing.needed_length,
        "is_out_of_reach": is_out_of_reach,
    }
