"""`calibrate`."""

from typing import Annotated

from typer import Exit, Option

from dflash_core.calibration.kind import CALIBRATION
from dflash_core.calibration.request import calibration_request, starting_point
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.output_file import require_replaceable, write_keeping_earlier
from dflash_core.errors import InputError
from dflash_core.jobs.job import require_finished
from dflash_lens.app.cli import options
from dflash_lens.app.cli.jobs import JobFlags, follow
from dflash_lens.app.cli.options import ConfigFlags, Drafter, Target
from dflash_lens.app.cli.output import say, show, table


def calibrate(
    drafter: Drafter,
    target: Target,
    given: ConfigFlags,
    flags: JobFlags,
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write the config here.")] = None,
) -> None:
    """Recover hidden settings by measurement. Exits with 1, and gives no config, unless a winner is shown to hold."""
    path = None if output is None else pasted_path(output)
    if path:
        require_replaceable(path, options.input_files(drafter, target, flags.prompts, given.file))
    pair = given.pair(drafter, target)
    start = starting_point(pair, given.config(pair))
    job = flags.start(CALIBRATION, calibration_request(pair, start, **flags.request_fields(pair, pair.target)))
    require_finished(follow(job))
    if found := job.result().found:
        say(table(found.rows))
        say(found.verdict)
    if not found or not found.is_trusted:
        raise Exit(1)
    text = found.applied_to(start).text
    try:
        if path and (aside := write_keeping_earlier(path, text)):
            say(f"The earlier {path.name} is now {aside}.")
    except OSError as error:
        show(text.rstrip())
        raise InputError(f"{path} cannot be written ({error.strerror}), so the config was printed.") from None
    if not path:
        show(text.rstrip())
