"""The `dflash-lens` command. Each command imports what it needs when it runs, so that the light ones stay fast."""

import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from dflash_core.errors import InputError, LensError
from dflash_lens.app.cli import bench, calibrate, choose, configs, models, plan, prompts, runs, serve, track, weights
from dflash_lens.app.cli.output import say, show, with_flags

app = typer.Typer(
    help="Inspect, configure, calibrate and benchmark DFlash drafters. With no command, serve the dashboard.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.serve,
    models.inspect,
    configs.config,
    configs.check,
    models.compare,
    configs.export,
    plan.plan,
    calibrate.calibrate,
    calibrate.traces,
    bench.bench,
    choose.choose,
    weights.weights,
    track.track,
    prompts.prompts,
):
    app.command()(command)
app.add_typer(runs.runs_app, name="runs")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        show(f"dflash-lens {metadata.version('dflash-lens')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments = ["serve", *arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has ± or ≠.
    try:
        app(arguments, prog_name="dflash-lens")
    except LensError as error:
        say(f"error: {with_flags(str(error))}")
        sys.exit(2 if isinstance(error, InputError) else 1)
