"""A choice as rows and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.summary import by_category
from dflash_core.benchmark.verdict import lead_text
from dflash_core.choosing.verdict import Choice, ChoiceResults
from dflash_core.runs.records import METHOD_LABELS
from dflash_core.runs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.stats.intervals import Estimate
from dflash_core.stats.ranking import Standing


def standing_rows(choice: Choice) -> list[dict[str, str]]:
    rows = [
        {
            "Contender": place.entry.variant.contender,
            "Standing": place.standing.value,
            "Method": METHOD_LABELS[place.entry.variant.method],
            "Drafts": str(place.entry.variant.drafts or NOT_MEASURED),
            "Speed-up": estimate_text(place.entry.speedup, unit="×"),
            "Acceptance length": estimate_text(place.entry.acceptance_length),
            "The best leads by": NOT_MEASURED if place.standing is Standing.BEST else lead_text(place.lead),
            "Draft step, ms": estimate_text(_in_ms(place.entry.draft_s)),
            "Whole step, × plain": estimate_text(place.entry.step_cost),
            "Length to win": _needed_text(choice.needed_lengths.get(place.entry.variant)),
        }
        for place in choice.ranking.places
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
        variant.contender: {
            name: found[variant].acceptance_length for name, found in categories.items() if variant in found
        }
        for variant in (place.entry.variant for place in choice.ranking.places)
    }


def choices_as_json(results: ChoiceResults) -> list[dict[str, Any]]:
    return [
        {
            "concurrency": choice.concurrency,
            "by": choice.ranking.by,
            "ship": choice.ship,
            "verdict": verdict,
            "contenders": list(_contenders_as_json(choice, category_lengths(results, choice))),
        }
        for choice, verdict in zip(results.choices, results.verdicts, strict=True)
    ]


def _contenders_as_json(choice: Choice, categories: dict[str, dict[str, Estimate | None]]) -> Iterator[dict[str, Any]]:
    for place in choice.ranking.places:
        summary, variant = asdict(place.entry), place.entry.variant
        needed = choice.needed_lengths.get(variant)
        yield {
            "name": variant.contender,
            "standing": place.standing,
            "variant": variant.model_dump(),
            **{name: summary[name] for name in ("speedup", "acceptance_length", "by_position", "draft_s", "step_cost")},
            "by_category": {name: length and asdict(length) for name, length in categories[variant.contender].items()},
            "leader_ratio": asdict(place.lead) if place.lead and place.standing is not Standing.BEST else None,
            "needed_length": None if needed == math.inf else needed,
            "is_out_of_reach": needed == math.inf,
        }
