"""`checkup`."""

from typing import Annotated

from typer import Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.checkup.kind import CHECKUP
from dflash_core.checkup.request import checkup_request, notice
from dflash_core.config.output_file import require_replaceable
from dflash_core.hardware.cards import given_cards
from dflash_core.jobs.job import require_finished
from dflash_core.sharing.formats import require_report_name, write_report
from dflash_lens.app.cli.jobs import JobFlags, follow
from dflash_lens.app.cli.options import CardCount, CardName, CardSize, ConfigFlags, Drafter, Json, Target, input_files
from dflash_lens.app.cli.output import say, show_json
from dflash_lens.app.cli.results import show_checkup


def checkup(
    drafter: Drafter,
    target: Target,
    given: ConfigFlags,
    flags: JobFlags,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="REPORT", help="A .html or .md file, which is safe to share.")
    ] = None,
    export: Annotated[
        str | None, Option(metavar="DIR", help="Export here. Unset, into the data folder if a server needs that.")
    ] = None,
    card: CardName = None,
    gpu_memory_gb: CardSize = None,
    gpus: CardCount = None,
    as_json: Json = False,
) -> None:
    """From a bare file to a verdict, a serving command and a report.

    It reviews the pair, reads the weights, calibrates what is guessed, replays against MTP and n-gram lookup, asks the
    installed engines and plans the memory. The same command goes on after a stop. It exits with 1 if the drafter is
    faulty or weak, the prompts settle nothing, or a step fails.
    """
    path = None if output is None else pasted_path(output)
    if path:
        require_report_name(path)
        require_replaceable(path, input_files(drafter, target, flags.prompts, given.file))
    config = given.config(pair := given.pair(drafter, target))
    request = checkup_request(
        pair,
        config,
        cards=given_cards(card, gpu_memory_gb, gpus),
        export=export and str(pasted_path(export)),
        **flags.request_fields(pair, pair.target),
    )
    say(notice(pair, config))
    run = follow(job := flags.start(CHECKUP, request))
    stored = job.result()
    if as_json and not run.is_bad_input:
        show_json(CHECKUP.as_json(run.id, details=False))
    else:
        show_checkup(stored)
    require_finished(run)
    if path:
        say(write_report(path, CHECKUP.report(run)))
    raise Exit(0 if stored.has_passed else 1)
