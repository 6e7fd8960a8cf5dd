"""`runs list`, `show`, `hardest`, `export`, `report`, `compare` and `delete`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from dflash_core.adapting.results import AdaptRun
from dflash_core.benchmark import report
from dflash_core.benchmark.comparison import ComparedRun, paired_change
from dflash_core.benchmark.hard_prompts import hardest_as_training_data
from dflash_core.benchmark.results import Results
from dflash_core.calibration.results import CalibrationRun
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.checkup.kind import CheckupRun
from dflash_core.choosing.kind import CHOICE
from dflash_core.choosing.verdict import ChoiceResults
from dflash_core.config.output_file import write_output
from dflash_core.errors import InputError
from dflash_core.formatting import format_time
from dflash_core.kinds import job_kind, load_results, run_list, shared_report
from dflash_core.monitoring.results import MonitorRun
from dflash_core.runs.stored import changes_since, labels
from dflash_core.runs.tables import NOT_MEASURED
from dflash_core.sharing.formats import as_markdown, write_report
from dflash_core.store.run_record import Status
from dflash_core.store.runs import delete_runs, load_run, recent_runs
from dflash_core.training.results import TrainingRun
from dflash_core.weights.kind import WeightsRun
from dflash_lens.app.cli.options import Json
from dflash_lens.app.cli.output import dict_table, say, show, show_json, table
from dflash_lens.app.cli.results import (
    show_adaptation,
    show_checkup,
    show_choices,
    show_figures,
    show_monitor,
    show_report,
    show_summaries,
    show_training,
    show_weak_spots,
)
from dflash_lens.app.run_exports import EXPORTS

runs = Typer(
    help="List, show, export, report, compare and delete stored runs.", no_args_is_help=True, rich_markup_mode=None
)

ExportFormat = Literal["json", "csv", "html"]
RunId = Annotated[int, Argument(metavar="RUN", min=0, help="A run's number.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write here, not to the screen.")]
RunIds = Annotated[list[int], Argument(metavar="RUN...", min=0, help="Runs' numbers.")]


@runs.command("list")
def list_runs(as_json: Json = False) -> None:
    """List every run, newest first. A sweep shows its best setting."""
    if as_json:
        show_json({"runs": run_list()})
        return
    listed = [(run, job_kind(run.kind).listing(run)) for run in recent_runs()]
    names = labels()

    def figure(value: float | None) -> str:
        return NOT_MEASURED if value is None else f"{value:,.2f}"

    cells = [
        {
            "Run": str(run.id),
            "Name": run.name,
            "Started": format_time(run.created),
            "Status": run.status.value,
            "Job": listing.job,
            "Acceptance length": figure(listing.figures.acceptance_length),
            "Speed-up": figure(listing.figures.speedup),
            "Drafter": listing.contender or names.get(run.drafter or "", listing.served_model or ""),
        }
        for run, listing in listed
    ]
    show(dict_table(cells) or "There are no runs in this data folder.")


@runs.command("show")
def show_run(run_id: RunId, as_json: Json = False) -> None:
    """Show one run's figures and the conditions that they hold under."""
    run = load_run(run_id)
    kind = job_kind(run.kind)
    if as_json:
        show_json(kind.as_json(run_id, details=False))
        return
    show(f"{run.title}: {run.kind}, {run.status}, started {format_time(run.created)}. {run.error or ''}\n")
    for change in changes_since(run):
        say(f"note: {change}")
    match kind.result(run_id):
        case Results() as results:
            if isinstance(results, ChoiceResults):
                show_choices(results)
            show_figures(results)
            show_weak_spots(results)
            settings = [row for row in report.condition_rows(results) if not row["Setting"].startswith("config: ")]
            remarks = [text for text in results.remarks if not (run.kind == CHOICE.name and text in results.verdicts)]
            show("\n".join([*remarks, dict_table(settings), results.command]))
        case TrainingRun() as stored:
            show_training(stored)
        case CheckupRun() as checked:
            show_checkup(checked)
        case AdaptRun() as adapted:
            show_adaptation(adapted)
        case MonitorRun() as watched:
            show_monitor(watched)
        case WeightsRun(report=values) if values:
            show_report(values)
        case CalibrationRun(found=found) if found:
            show(f"{table(found.rows)}\n{found.verdict}")
        case _ if run.status is Status.FINISHED:
            show_json(kind.as_json(run_id, details=False))


@runs.command()
def hardest(
    run_id: RunId,
    output: Output = None,
    count: Annotated[int | None, Option(min=1, metavar="N", help="A quarter of the prompts if unset.")] = None,
) -> None:
    """Export a benchmark's hardest prompts, with the target's answers, as training data."""
    _write(hardest_as_training_data(load_results(run_id), count), None if output is None else pasted_path(output))


@runs.command()
def export(
    run_ids: RunIds,
    output: Output = None,
    layout: Annotated[
        ExportFormat | None, Option("--format", help="Unset, by the file's suffix, or else json.")
    ] = None,
) -> None:
    """Export runs as the Runs page does. CSV and HTML are for benchmarks and training runs."""
    path = None if output is None else pasted_path(output)
    by_suffix = path.suffix.lower().lstrip(".") if path else ""
    text = EXPORTS[layout or (by_suffix if by_suffix in EXPORTS else "json")].make(list(dict.fromkeys(run_ids)))
    _write(text, path)


def _write(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text.encode(errors="replace").decode())
    else:
        say(write_output(path, text, is_private=True))  # It holds prompts.


@runs.command("report")
def report_run(run_id: RunId, output: Output = None) -> None:
    """Write a run's report, as .html or .md. It holds no prompt, answer, path, name or key."""
    if output is None:
        _write(as_markdown(shared_report(run_id)), None)
    else:
        say(write_report(pasted_path(output), shared_report(run_id)))


@runs.command()
def compare(run_ids: RunIds, as_json: Json = False) -> None:
    """Compare benchmarks with the first, on the prompts that they share, and show what differed."""
    compared = [load_results(run_id) for run_id in dict.fromkeys(run_ids)]
    if len(compared) < 2:
        raise InputError("Name at least two different runs to compare.")
    first, *others = compared
    changes = {each.run.id: paired_change(ComparedRun.of(each), ComparedRun.of(first)) for each in others}
    differences = report.differing_conditions(compared)
    if as_json:
        paired: list[dict[str, Any]] = [
            {"run": run_id, "against": first.run.id, "prompts": found.prompts if found else 0}
            | {"acceptance_length_change": asdict(found.change) if found else None}
            for run_id, found in changes.items()
        ]
        show_json(
            {
                "runs": [job_kind(each.run.kind).as_json(each.run.id, details=False) for each in compared],
                "changes": paired,
                "differences": differences,
            }
        )
        return
    best = [(each.run, each.best) for each in compared if each.best]
    rows = zip(best, report.summary_rows([summary for _, summary in best]), strict=True)
    show_summaries([row | {"Decoding": f"{run.title}: {row['Decoding']}"} for (run, _), row in rows])
    for each in compared:
        for verdict in each.verdicts:
            show(f"{each.run.title}: {verdict}")
        if each.run.status != "finished":
            show(f"{each.run.title} is partial: {each.run.status}.")
    for run_id, found in changes.items():
        show(f"Run {run_id}: {found.text if found else f'No prompt can be paired with {first.run.title}.'}")
    show("\n" + (dict_table(differences) or "Nothing that was recorded differs."))


@runs.command()
def delete(run_ids: RunIds) -> None:
    """Delete these runs for good, with their records and logs: all of them, or none."""
    say(delete_runs(list(dict.fromkeys(run_ids))))
