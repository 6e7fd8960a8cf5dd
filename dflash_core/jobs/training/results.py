"""A stored training job, read back while it runs or after: as a curve, as rows and as JSON."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from dflash_core.config.config import config_of_document
from dflash_core.engines.serving import commands_for_any_card, setting_for
from dflash_core.errors import LensError
from dflash_core.formatting import join_truncated
from dflash_core.jobs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.measure.training import TrainingCurve, category_lengths_of, length_of, likelihood_gap, likelihood_of
from dflash_core.pair.export.layouts import Format
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.review.servable import servable_name
from dflash_core.store import runs
from dflash_core.workload.request import TrainingRequest
from dflash_core.workload.training import Score, StepRow, TrainingFacts


@dataclass(frozen=True, eq=False)
class TrainingRun:
    run: runs.Run
    request: TrainingRequest
    updates: list[StepRow]
    """Every change of a checkpoint's row, in the order of arrival."""

    @cached_property
    def facts(self) -> TrainingFacts:
        return TrainingFacts.model_validate_json(self.run.facts_json)

    @cached_property
    def curve(self) -> TrainingCurve:
        rows = sorted({row.location: row for row in self.updates}.values(), key=lambda row: row.order)
        categories = [prompt.category for prompt in self.request.prompts]
        return TrainingCurve(rows, categories, self.facts.reference_name, self.facts.reference)

    @cached_property
    def commands(self) -> list[str]:
        """What serves the best checkpoint, after an export if it needs one. Empty if it cannot be opened now."""
        with suppress(LensError):
            if best := self.curve.best:
                return _commands(best.row.location, self)
        return []


def load_training(run_id: int, earlier: TrainingRun | None = None) -> TrainingRun:
    """With an `earlier` reading of the same run, only what is new is read. If nothing is, that one is returned."""
    run = runs.load_run(run_id)
    before = earlier or TrainingRun(run, TrainingRequest.model_validate_json(runs.load_request(run_id)), [])
    new = list(map(StepRow.model_validate_json, runs.entries(run_id, runs.RESULT, skip=len(before.updates))))
    is_same = not new and (before.run.facts_json, before.run.status) == (run.facts_json, run.status)
    return before if is_same else TrainingRun(run, before.request, [*before.updates, *new])


def _commands(location: str, stored: TrainingRun) -> list[str]:
    target, given = stored.request.target or "", stored.request.config
    pair = open_pair(location, target)
    config, exporting = generate_config(pair), list[list[str]]()
    own_config = runs.run_folder(stored.run.id) / "config.json"
    layout = Format.GGUF if pair.target.checkpoint.is_gguf else Format.DFLASH
    if given or not (served := servable_name(pair, config, layout)):
        served = "served.gguf" if layout is Format.GGUF else "served"
        options = ["--format", "gguf"] * (layout is Format.GGUF)
        if given or (not pair.drafter.config and own_config.exists()):
            config = config_of_document(given or json.loads(own_config.read_bytes()))
            options += ["--config", str(own_config)]
        exporting = [["dflash-lens", "export", location, "--target", target, *options, "-o", served]]
    return list(
        map(shlex.join, [*exporting, *commands_for_any_card(pair, setting_for(pair, config), served, layout, None)])
    )


def figures_of(score: Score | None, categories: Sequence[str]) -> dict[str, Any]:
    """Null where it was not measured."""
    found = {"acceptance_length": score and length_of(score), "log_likelihood": score and likelihood_of(score)}
    return {
        **{name: estimate and estimate.value for name, estimate in found.items()},
        **{f"{name}_margin": estimate and estimate.margin for name, estimate in found.items()},
        "by_position": score.by_position if score else [],
        "by_category": {name: each.value for name, each in category_lengths_of(score, categories).items()}
        if score
        else {},
    }


def row_as_json(row: StepRow, curve: TrainingCurve) -> dict[str, Any]:
    """What does not depend on the other checkpoints."""
    return row.model_dump(mode="json", exclude={"score"}) | figures_of(row.score, curve.categories)


def flat_figures(row: StepRow, curve: TrainingCurve) -> dict[str, float]:
    """Numbers only, under names that loggers group by their slash."""
    found = figures_of(row.score, curve.categories)
    found |= {f"by_position/{place}": share for place, share in enumerate(found.pop("by_position"), start=1)}
    found |= {f"by_category/{name}": length for name, length in found.pop("by_category").items()}
    if curve.reference and (theirs := length_of(curve.reference)):
        found["reference_acceptance_length"] = theirs.value
    return {name: value for name, value in found.items() if value is not None}


def training_as_json(stored: TrainingRun) -> dict[str, Any]:
    curve, best = stored.curve, stored.curve.best
    tied = {each.row.location for each in curve.tied}

    def with_gaps(row: StepRow) -> dict[str, Any]:
        gaps = {
            "gap_to_best": curve.gaps.get(row.location),
            "log_likelihood_gap_to_best": likelihood_gap(row.score, best.score) if row.score and best else None,
        }
        paired = {name: gap and asdict(gap) for name, gap in gaps.items()}
        return row_as_json(row, curve) | paired | {"is_tied_with_best": row.location in tied}

    gap = curve.against_reference
    reference = {"name": curve.reference_name, "lead_of_best": gap and asdict(gap)}
    return {
        "best": with_gaps(best.row) if best else None,
        "checkpoints": list(map(with_gaps, curve.rows)),
        "drafts": stored.facts.drafts,
        "is_healthy": curve.health[0],
        "trend": curve.trend[0],
        "reference": reference | figures_of(curve.reference, curve.categories) if curve.reference else None,
        "verdict": curve.verdict,
        "commands": stored.commands,
        "remarks": stored.facts.notes,
    }


def step_rows(curve: TrainingCurve) -> list[dict[str, str]]:
    marks = {each.row.location: "tied" for each in curve.tied} | (
        {curve.best.row.location: "best"} if curve.best else {}
    )
    rows = [
        {
            "Step": NOT_MEASURED if row.step is None else f"{row.step:,}",
            "Checkpoint": row.name,
            "Status": ", ".join(filter(None, [row.status.value, marks.get(row.location)])),
            "Acceptance length": estimate_text(length_of(row.score) if row.score else None),
            "Gap to the best": estimate_text(
                None if marks.get(row.location) == "best" else curve.gaps.get(row.location)
            ),
            "Log-likelihood": estimate_text(likelihood_of(row.score) if row.score else None, ".3f"),
        }
        for row in curve.rows
    ]
    return measured_columns(rows)


def step_remarks(curve: TrainingCurve) -> list[str]:
    """One for each distinct reason, with the checkpoints that it holds for."""
    titles = defaultdict(list)
    for row in curve.rows:
        for text in filter(None, [row.reason, *row.warnings]):
            titles[row.status, text].append(row.title)
    return [f"{join_truncated(own)} ({status}): {text}" for (status, text), own in titles.items()]
