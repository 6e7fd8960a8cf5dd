"""A training run as a report that can be shared. Checkpoints and categories are numbered."""

from dflash_core.config.config import config_of_document
from dflash_core.runs.records import METHOD_LABELS
from dflash_core.sharing.report import Report, Section, bar_chart, position_chart
from dflash_core.sharing.sections import config_sections, report_of, scrubber_for, workload
from dflash_core.training.curve import TrainingCurve
from dflash_core.training.results import TrainingRun, step_remarks, step_rows


def training_report(stored: TrainingRun) -> Report:
    request, own = stored.request, stored.curve
    names = [*(row.name for row in stored.rows), own.reference_name or ""]
    scrub = scrubber_for(stored.run, request, names, locations=[row.location for row in stored.rows])
    rows = [
        row.model_copy(
            update={
                "name": f"checkpoint {number}",
                "reason": scrub(row.reason),
                "warnings": list(map(scrub, row.warnings)),
            }
        )
        for number, row in enumerate(own.rows, start=1)
    ]
    numbers = {name: f"number {number}" for number, name in enumerate(dict.fromkeys(own.categories), start=1)}
    reference = own.reference_name if own.reference_name in METHOD_LABELS.values() else "the reference drafter"
    curve = TrainingCurve(rows, [numbers[each] for each in own.categories], reference, own.reference, own.kept_digest)
    charts = [
        bar_chart("Acceptance length, by replay", ((each.row.title, each.length) for each in curve.scored)),
        *([position_chart(curve.best.score.by_position, curve.best.row.title)] if curve.best else []),
    ]
    sections = [
        Section("Checkpoints", step_remarks(curve), step_rows(curve), charts),
        *(config_sections(config_of_document(request.config), scrub) if request.config else []),
    ]
    conditions = workload(request) | {"Drafts a step": str(stored.facts.drafts or "")}
    return report_of(stored.run, curve.verdict, sections, scrub, conditions)
