"""`traces`."""

import shlex
from typing import Annotated

from typer import Argument, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes
from dflash_core.pair.pair import open_model
from dflash_core.replay.extraction import command_to_attach, require_extractable, usual_folder
from dflash_core.runs.contender import Contender, open_drafter
from dflash_core.settings import current_settings
from dflash_core.store.clearing import clear_traces
from dflash_core.store.traces import trace_files, traces_size_bytes
from dflash_core.target.target import read_target
from dflash_lens.app.cli.options import DtypeName
from dflash_lens.app.cli.output import say, show


def traces(
    clear: Annotated[bool, Option("--clear", help="Delete them. They can be recorded again.")] = False,
    drafter: Annotated[str | None, Argument(metavar="[DRAFTER]", help="Only its taps. Unset, every layer.")] = None,
    target: Annotated[
        str | None, Option("--target", metavar="TARGET", help="Print the command of a vLLM that writes its states.")
    ] = None,
    trace_folder: Annotated[str | None, Option(metavar="DIR", help="Where. Unset, in the data folder.")] = None,
    context_length: Annotated[int | None, Option(min=1, metavar="N", help="The longest prompt and answer.")] = None,
    dtype: DtypeName = "auto",
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port in that command.")] = 8000,
) -> None:
    """Show the space that recorded traces take, or the command that starts a vLLM for jobs to record from."""
    if drafter and not target:
        raise InputError("A drafter's taps need its target.", "--target")
    if target and not clear:
        opened = read_target(open_model(target))
        require_extractable(opened)
        taps = Contender.of(*open_drafter(open_model(drafter), opened, None)).taps if drafter else ()
        folder = str(pasted_path(trace_folder)) if trace_folder else usual_folder()
        layers = taps or range(opened.num_hidden_layers)
        show(shlex.join(command_to_attach(opened, layers, folder, dtype, context_length, port)))
        say(f"Then give a job: {shlex.join(['--trace-url', f'http://127.0.0.1:{port}', '--trace-folder', folder])}")
        return
    if clear:
        say(clear_traces(trace_files()))
    show(
        f"Traces take {human_bytes(traces_size_bytes())} of at most {human_bytes(current_settings().trace_cap_bytes)}."
    )
