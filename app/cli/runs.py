"""`runs list`, `show`, `hardest`, `export`, `compare` and `delete`."""

import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.output_file import write_keeping_earlier
from dflash_core.errors import InputError
from dflash_core.formatting import format_time
from dflash_lens.app.cli.options import Json
from dflash_lens.app.cli.output import dict_table, say, show, show_json, show_summaries, table
from dflash_lens.app.cli.track import show_training
from dflash_lens.app.cli.weights import show_report

if TYPE_CHECKING:
    from dflash_core.jobs.results import Results

WORST_SHOWN = 5

runs_app = Typer(
    help="List, show, export, compare and delete stored runs.", no_args_is_help=True, rich_markup_mode=None
)

RunId = Annotated[int, Argument(metavar="RUN", min=0, help="A run's number.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write here, not to the screen.")]
RunIds = Annotated[list[int], Argument(metavar="RUN...", min=0, help="Runs' numbers.")]


class ExportFormat(StrEnum):
    JSON = "json"
    CSV = "csv"
    HTML = "html"


@runs_app.command("list")
def list_runs(as_json: Json = False) -> None:
    """List every run, newest first. A sweep shows its best setting."""
    from dflash_core.describe.labels import labels
    from dflash_core.jobs.kinds.registry import job_kind
    from dflash_core.jobs.report import about_run
    from dflash_core.jobs.tables import NOT_MEASURED
    from dflash_core.store.runs import recent_runs

    listed = [(run, job_kind(run.kind).listing(run)) for run in recent_runs()]
    if as_json:
        rows = [
            about_run(run, None)
            | {"id": run.id, "created": run.created, "job": listing.job, "drafter": run.drafter, "target": run.target}
            | listing.figures.model_dump()
            for run, listing in listed
        ]
        show_json({"runs": rows})
        return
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


@runs_app.command("show")
def show_run(run_id: RunId, as_json: Json = False) -> None:
    """Show one run's figures and the conditions that they hold under."""
    from dflash_core.jobs import report
    from dflash_core.jobs.kinds.calibration import CalibrationRun
    from dflash_core.jobs.kinds.registry import job_kind
    from dflash_core.jobs.kinds.weights import WeightsRun
    from dflash_core.jobs.results import Results
    from dflash_core.jobs.training.results import TrainingRun
    from dflash_core.store.runs import load_run

    run = load_run(run_id)
    kind = job_kind(run.kind)
    if as_json:
        show_json(kind.as_json(run_id, details=False))
        return
    show(f"{run.title}: {run.kind}, {run.status}, started {format_time(run.created)}. {run.error or ''}\n")
    match kind.result(run_id):
        case Results() as results:
            show_summaries(report.summary_rows(results.summaries))
            _show_weak_spots(results)
            settings = [row for row in report.condition_rows(results) if not row["Setting"].startswith("config: ")]
            show("\n".join([*results.remarks, dict_table(settings), results.facts.command]))
        case TrainingRun() as stored:
            show_training(stored)
        case WeightsRun(report=values) if values:
            show_report(values)
        case CalibrationRun(found=found) if found:
            show(f"{table(found.rows)}\n{found.verdict}")


def _show_weak_spots(results: "Results") -> None:
    from dflash_core.jobs.hard_prompts import spot_rows

    if not (found := results.weak_spots):
        return
    groupings: dict[str, dict[Any, Any]] = {
        "Draft position": found.by_position,
        "Context, up to": found.by_context,
        "Kind of token": found.by_kind,
    }
    tables = [
        dict_table(spot_rows(results, found.categories[:WORST_SHOWN], are_prompts=False)),
        dict_table(spot_rows(results, found.prompts[:WORST_SHOWN], are_prompts=True)),
        *(
            table([[title, *map(str, groups)], ["Rejected", *(f"{each.share:.0%}" for each in groups.values())]])
            for title, groups in groupings.items()
            if groups
        ),
    ]
    show("\n\n".join(filter(None, [found.summary, *tables])) + "\n")


@runs_app.command()
def hardest(
    run_id: RunId,
    output: Output = None,
    count: Annotated[int | None, Option(min=1, metavar="N", help="A quarter of the prompts if unset.")] = None,
) -> None:
    """Export a benchmark's hardest prompts, with the target's answers, as training data."""
    from dflash_core.jobs.hard_prompts import hardest_as_training_data
    from dflash_core.jobs.results import load_results

    _write(hardest_as_training_data(load_results(run_id), count), None if output is None else pasted_path(output))


@runs_app.command()
def export(
    run_ids: RunIds,
    output: Output = None,
    layout: Annotated[
        ExportFormat | None, Option("--format", help="If unset, by the file's suffix, or else json.")
    ] = None,
) -> None:
    """Export runs as the Runs page does. CSV and HTML are for benchmarks."""
    from dflash_lens.app.run_exports import EXPORTS

    path = None if output is None else pasted_path(output)
    by_suffix = path.suffix.lower().lstrip(".") if path else ""
    text = EXPORTS[layout or (by_suffix if by_suffix in EXPORTS else ExportFormat.JSON)].make(
        list(dict.fromkeys(run_ids))
    )
    _write(text, path)


def _write(text: str, path: Path | None) -> None:
    text = text.encode(errors="replace").decode()
    if path is None:
        sys.stdout.write(text)
        return
    try:
        aside = write_keeping_earlier(path, text)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    say(f"Wrote {path}." + (f" The earlier file is now {aside}." if aside else ""))


@runs_app.command()
def compare(run_ids: RunIds, as_json: Json = False) -> None:
    """Compare benchmarks with the first, on the prompts that they share, and show what differed."""
    from dflash_core.jobs import report
    from dflash_core.jobs.comparison import Measured, paired_change
    from dflash_core.jobs.results import load_results

    compared = [load_results(run_id) for run_id in dict.fromkeys(run_ids)]
    if len(compared) < 2:
        raise InputError("Name at least two different runs to compare.")
    first, *others = compared
    changes = {each.run.id: paired_change(Measured.of(each), Measured.of(first)) for each in others}
    differences = report.differing_conditions(compared)
    if as_json:
        paired: list[dict[str, Any]] = [
            {"run": run_id, "against": first.run.id, "prompts": found.prompts if found else 0}
            | {"acceptance_length_change": asdict(found.change) if found else None}
            for run_id, found in changes.items()
        ]
        show_json(
            {
                "runs": [report.as_json(r, records=False) for r in compared],
                "changes": paired,
                "differences": differences,
            }
        )
        return
    best = [(each.run, each.best.summary) for each in compared if each.best]
    rows = zip(best, report.summary_rows([summary for _, summary in best]), strict=True)
    show_summaries([row | {"Decoding": f"{run.title}: {row['Decoding']}"} for (run, _), row in rows])
    for each in compared:
        if each.run.status != "finished":
            show(f"{each.run.title} is partial: {each.run.status}.")
    for run_id, found in changes.items():
        show(f"Run {run_id}: {found.text if found else f'No prompt can be paired with {first.run.title}.'}")
    show("\n" + (dict_table(differences) or "Nothing that was recorded differs."))


@runs_app.command()
def delete(run_ids: RunIds) -> None:
    """Delete these runs for good, with their records and logs: all of them, or none."""
    from dflash_core.store.runs import delete_runs

    say(delete_runs(list(dict.fromkeys(run_ids))))
