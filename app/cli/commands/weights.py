"""`weights`."""

from typing import Annotated

from typer import Argument, Exit, Option

from dflash_core.errors import RunError
from dflash_core.finding import errors
from dflash_core.jobs.job import Job, require_finished
from dflash_core.jobs.launch import start_job
from dflash_core.pair.pair import open_model
from dflash_core.weights.kind import WEIGHTS, cached_run
from dflash_core.weights.request import weights_request
from dflash_lens.app.cli.jobs import follow
from dflash_lens.app.cli.options import ConfigFlags, Json, numbers
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_report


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
    own, other, chosen = open_model(path), open_model(against) if against else None, numbers(layers, "--layers")
    for note in (*own.notes, *(other.notes if other else ())):
        say(f"note: {note}")
    if drafter:
        chosen += ConfigFlags().config(ConfigFlags().pair(drafter, path))["target_layer_ids"]
    request = weights_request(own, other, chosen)
    if (run := cached_run(request)) and run.status == "finished":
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
