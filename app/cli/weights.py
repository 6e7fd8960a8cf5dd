"""`weights`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dflash_core.errors import RunError
from dflash_core.finding import errors
from dflash_core.pair.pair import open_model
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Json, numbers
from dflash_lens.app.cli.output import dict_table, say, show, show_json

if TYPE_CHECKING:
    from dflash_core.weights.report import WeightsReport


def weights(
    path: Annotated[str, Argument(metavar="PATH", help="A file, a folder or a Hub id.")],
    against: Annotated[str | None, Option(metavar="OTHER", help="An earlier checkpoint, or another target.")] = None,
    layers: Annotated[list[str] | None, Option(metavar="N,...", help="Read only these layers.")] = None,
    drafter: Annotated[
        str | None, Option("--drafter", metavar="DRAFTER", help="Read only the layers that it taps.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read every value: statistics, faults and changes. Exits with 1 on an error finding."""
    from dflash_core.jobs.job import Job, require_finished
    from dflash_core.jobs.kinds.weights import WEIGHTS, run_that_serves, weights_request
    from dflash_core.jobs.launch import start_job
    from dflash_lens.app.cli.following import follow

    own, other, chosen = open_model(path), open_model(against) if against else None, numbers(layers, "--layers")
    for note in (*own.notes, *(other.notes if other else ())):
        say(f"note: {note}")
    if drafter:
        chosen += options.load_config(options.load_pair(drafter, path, None, bare=False), None)["target_layer_ids"]
    request = weights_request(own, other, chosen)
    if (run := run_that_serves(request)) and run.status == "finished":
        say(f"note: No file has changed since run {run.id}, so these are its figures.")
        job = Job(WEIGHTS, run.id)
    else:
        require_finished(follow(job := start_job(WEIGHTS, request)))
    if (report := job.result().report) is None:
        raise RunError(f"Run {job.run_id} finished without a result.")
    if as_json:
        show_json(WEIGHTS.as_json(job.run_id, details=False))
    else:
        show_report(report)
    raise Exit(1 if errors(report.findings) else 0)


def show_report(report: "WeightsReport") -> None:
    from dflash_core.jobs.tables import measured_columns
    from dflash_core.weights.rows import cells

    show(dict_table(measured_columns(list(map(cells, report.tensors)))) + "\n")
    for finding in report.findings:
        show(f"{finding.severity}: {finding.message}\n    {finding.consequence}")
    show(report.verdict)
