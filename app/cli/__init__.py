"""The `dflash-lens` command. Only the command that is run is imported, so that the light ones start fast."""

import io
import pkgutil
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, Any

import typer

from dflash_core.errors import InputError, LensError
from dflash_lens.app.cli import commands
from dflash_lens.app.cli.options import with_flag_groups
from dflash_lens.app.cli.output import say, show, with_flag

COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        show(f"dflash-lens {metadata.version('dflash-lens')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _summary(help_text: str | None) -> str:
    """Its first sentence. Typer would cut that at the terminal's width."""
    return re.split(r"(?<=[.?]) (?=[A-Z])", " ".join((help_text or "").split()))[0]


def command_line(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Check, calibrate, benchmark, adapt and monitor speculative-decoding drafters. Start with checkup. With "
        "no command, it serves the dashboard.",
        callback=_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        command = getattr(import_module(f"{commands.__name__}.{name}"), name)
        if isinstance(command, typer.Typer):
            for each in command.registered_commands:
                each.short_help = _summary(each.callback.__doc__)
            app.add_typer(command, name=name, short_help=command.info.help)
        else:
            app.command(name, help=command.__doc__, short_help=_summary(command.__doc__))(with_flag_groups(command))
    return app


def _flags_of(app: typer.Typer, arguments: list[str]) -> set[str]:
    """Several commands share each error, and not all have the flag that would mend it."""
    command: Any = typer.main.get_command(app)
    for word in arguments[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    return {flag for parameter in command.params for flag in parameter.opts}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments = ["serve", *arguments]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has ± or ≠.
    needed = [] if arguments[0] == "--version" else arguments[:1] if arguments[0] in COMMANDS else COMMANDS
    app = command_line(needed)
    try:
        app(arguments, prog_name="dflash-lens")
    except LensError as error:
        say(f"error: {with_flag(str(error), error.flag if error.flag in _flags_of(app, arguments) else None)}")
        sys.exit(2 if isinstance(error, InputError) else 1)
