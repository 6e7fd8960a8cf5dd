"""A stored training job, read back while it runs or after: as a curve, as rows and as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from dflash_core.formatting import join_truncated, plural
from dflash_core.runs.tables import NOT_MEASURED, estimate_text, measured_columns
from dflash_core.stats.ranking import Standing
from dflash_core.store import runs
from dflash_core.store.run_record import RESULT, Run
from dflash_core.training.curve import TrainingCurve, category_lengths_of, length_of, likelihood_gap, likelihood_of
from dflash_core.training.history import History
from dflash_core.training.records import Score, StepRow, StepStatus, TrainingFacts, TrainingRequest


@dataclass(frozen=True)
class Serving:
    """The commands that serve the best checkpoint, or the reason why there are none."""

    commands: list[str]
    why_not: str | None = None


@dataclass(frozen=True, eq=False)
class TrainingRun:
    run: Run
    request: TrainingRequest
    updates: list[StepRow]
    """Every change of a checkpoint's row, in the order of arrival."""

    @cached_property
    def facts(self) -> TrainingFacts:
        return TrainingFacts.model_validate_json(self.run.facts_json)

    @cached_property
    def rows(self) -> list[StepRow]:
        """In order of step, including those that are set apart."""
        return sorted(History(self.updates).rows, key=lambda row: row.order)

    @cached_property
    def curve(self) -> TrainingCurve:
        """The curve of the training run that is followed now."""
        facts, rows = self.facts, [row for row in self.rows if not row.set_apart]
        return TrainingCurve(rows, self.categories, facts.reference_name, facts.reference, facts.kept_digest)

    @cached_property
    def set_apart(self) -> dict[str, TrainingCurve]:
        """The curves that are set apart, by their reason, such as `earlier run 1`."""
        groups = defaultdict(list)
        for row in self.rows:
            if row.set_apart:
                groups[row.set_apart].append(row)
        return {reason: TrainingCurve(rows, self.categories) for reason, rows in sorted(groups.items())}

    @cached_property
    def categories(self) -> list[str]:
        return [prompt.category for prompt in self.request.prompts]

    @property
    def verdict(self) -> list[str]:
        apart = [f"{plural(len(curve.rows), 'checkpoint')} ({reason})" for reason, curve in self.set_apart.items()]
        return self.curve.verdict + ([f"Kept apart from this curve: {join_truncated(apart)}."] if apart else [])


def load_training(run_id: int, earlier: TrainingRun | None = None) -> TrainingRun:
    """With an `earlier` reading of the same run, only what is new is read. If nothing is, that one is returned."""
    run = runs.load_run(run_id)
    before = earlier or TrainingRun(run, TrainingRequest.model_validate_json(runs.load_request(run_id)), [])
    new = list(map(StepRow.model_validate_json, runs.entries(run_id, RESULT, skip=len(before.updates))))
    is_same = not new and (before.run.facts_json, before.run.status) == (run.facts_json, run.status)
    return before if is_same else TrainingRun(run, before.request, [*before.updates, *new])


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
    """A checkpoint's own figures, without its gap to the others."""
    return (
        row.model_dump(mode="json", exclude={"score", "has_own_config", "is_step_stated", "repeat"})
        | {"is_gone": not row.is_present}
        | figures_of(row.score, curve.categories)
    )


def flat_figures(row: StepRow, curve: TrainingCurve) -> dict[str, float]:
    """Numbers only, under names that loggers group by their slash."""
    found = figures_of(row.score, curve.categories)
    found |= {f"by_position/{place}": share for place, share in enumerate(found.pop("by_position"), start=1)}
    found |= {f"by_category/{name}": length for name, length in found.pop("by_category").items()}
    if curve.reference and (theirs := length_of(curve.reference)):
        found["reference_acceptance_length"] = theirs.value
    return {name: value for name, value in found.items() if value is not None}


def training_as_json(stored: TrainingRun, serving: Serving) -> dict[str, Any]:
    curve, best = stored.curve, stored.curve.best
    tied = {each.row.identity for each in curve.tied}

    def with_gaps(row: StepRow) -> dict[str, Any]:
        gaps = {
            "gap_to_best": curve.gaps.get(row.identity),
            "log_likelihood_gap_to_best": likelihood_gap(row.score, best.score) if row.score and best else None,
        }
        paired = {name: gap and asdict(gap) for name, gap in gaps.items()}
        return row_as_json(row, curve) | paired | {"is_tied_with_best": row.identity in tied}

    gap = curve.against_reference
    reference = {"name": curve.reference_name, "lead_of_best": gap and asdict(gap)}
    return {
        "best": with_gaps(best.row) if best else None,
        "checkpoints": list(map(with_gaps, curve.rows)),
        "set_apart": [row_as_json(row, curve) for row in stored.rows if row.set_apart],
        "drafts": stored.facts.drafts,
        "is_healthy": curve.health[0],
        "trend": curve.trend[0],
        "reference": reference | figures_of(curve.reference, curve.categories) if curve.reference else None,
        "verdict": stored.verdict,
        "commands": serving.commands,
        "why_no_commands": serving.why_not,
        "remarks": stored.facts.notes,
    }


def status_text(row: StepRow) -> str:
    return f"{row.status}, vanished" if row.is_gone and row.status is StepStatus.BROKEN else row.status.value


def checkpoint_rows(stored: TrainingRun) -> list[dict[str, Any]]:
    """For a spreadsheet: one for each checkpoint that was seen."""
    nested = ("by_position", "by_category", "warnings")
    return [
        {"run": stored.run.id}
        | {name: value for name, value in row_as_json(row, stored.curve).items() if name not in nested}
        | {"warnings": " ".join(row.warnings), "is_best": bool(stored.curve.best and stored.curve.best.row is row)}
        for row in stored.rows
    ]


def step_rows(curve: TrainingCurve) -> list[dict[str, str]]:
    marks = {p.entry.row.identity: p.standing for p in curve.places if p.standing in (Standing.BEST, Standing.TIED)}
    rows = [
        {
            "Step": NOT_MEASURED if row.step is None else f"{row.step:,}",
            "Checkpoint": row.name,
            "Status": ", ".join(filter(None, [status_text(row), marks.get(row.identity)])),
            "Acceptance length": estimate_text(length_of(row.score) if row.score else None),
            "Gap to the best": estimate_text(
                None if marks.get(row.identity) is Standing.BEST else curve.gaps.get(row.identity)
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
