"""A run's weak spots as rows and as JSON, and its hardest prompts as training data."""

import json
import math
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from dflash_core.benchmark.results import Results
from dflash_core.benchmark.weak_spots import Spot
from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.prompts.prompt import with_own_answers
from dflash_core.runs.tables import NOT_MEASURED, estimate_text, measured_columns

DETAILED_PROMPTS = 10
"""In the JSON, so many of the worst prompts come with their text and rejections."""
HARDEST_SHARE = 0.25


def spot_rows(results: Results, spots: list[Spot], are_prompts: bool) -> list[dict[str, str]]:
    rows = [
        {
            "Prompt": str(spot.prompts[0] + 1) if are_prompts else NOT_MEASURED,
            "Category": spot.category,
            "Prompts": NOT_MEASURED if are_prompts else str(len(spot.prompts)),
            "Acceptance length": estimate_text(spot.acceptance_length),
            "Speed-up": estimate_text(spot.speedup, unit="×")
            + (", slower than plain" if spot.is_slower_than_plain else ""),
            "Text": format_value(results.request.prompts[spot.prompts[0]].text, 70) if are_prompts else NOT_MEASURED,
        }
        for spot in spots
    ]
    return measured_columns(rows)


def weak_spots_as_json(results: Results) -> dict[str, Any] | None:
    if (found := results.weak_spots) is None:
        return None

    def figures(spot: Spot) -> dict[str, Any]:
        return asdict(spot) | {"is_slower_than_plain": spot.is_slower_than_plain}

    prompts = [figures(spot) for spot in found.prompts]
    for place, row in enumerate(prompts):
        row["prompt"] = row.pop("prompts")[0]
        if place < DETAILED_PROMPTS:
            record = results.best_records[row["prompt"]]
            row |= {"text": record.text, **record.model_dump(include={"rejections"})}
    return {
        "variant": found.variant.model_dump(),
        "summary": found.summary,
        "categories": list(map(figures, found.categories)),
        "prompts": prompts,
        **{
            f"by_{name}": [{name: key, **asdict(each)} for key, each in groups.items()]
            for name, groups in found.groupings.items()
        },
    }


def usual_hardest_count(results: Results) -> int:
    return math.ceil(HARDEST_SHARE * len(results.best_records))


def hardest_as_training_data(results: Results, count: int | None = None) -> str:
    """JSON Lines with the target's own answers, hardest first. The usual count is a quarter of the prompts."""
    request, records = results.request, results.best_records
    spots = [spot for spot in results.weak_spots.prompts if spot.acceptance_length] if results.weak_spots else []
    if request.answers_from_file or not any(record.text for record in records.values()):
        raise InputError(
            f"{results.run.title} has no answers of the target's own. Run it again without answers from a file."
        )
    if not spots:
        raise InputError(f"{results.run.title} has no acceptance counts for single prompts, so none is the hardest.")

    # Under greedy decoding, an earlier turn's answer is what this run recorded for that turn.
    answers: dict[str, str] = {}
    lines = {}
    for index, record in sorted(records.items()):
        prompt = request.prompts[index]
        with suppress(KeyError):
            (prompt,) = with_own_answers([prompt], lambda earlier: [answers[each.key] for each in earlier])
            if not request.sampling.temperature:
                answers[prompt.key] = record.text
            lines[index] = {
                "id": f"run-{results.run.id}-prompt-{index + 1}",
                "conversations": prompt.with_messages(prompt.messages, record.text).conversation,
                **({"tools": prompt.tools} if prompt.tools else {}),
                "category": prompt.category,
                "is_cut_short": record.new_tokens >= request.max_new_tokens,
            }
    hardest = [
        lines[spot.prompts[0]] | {"acceptance_length": spot.acceptance_length and spot.acceptance_length.value}
        for spot in spots
        if spot.prompts[0] in lines
    ]
    return "".join(json.dumps(row) + "\n" for row in hardest[: count or usual_hardest_count(results)])
