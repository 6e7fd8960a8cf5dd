"""`export`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.llamacpp import CONVERT, CONVERTED_TARGET
from dflash_core.engines.registry import REPLAY
from dflash_core.engines.serving import commands_for_a_graft, commands_for_any_card, setting_for
from dflash_core.errors import InputError
from dflash_core.export.export import destination_for, write_export
from dflash_core.export.graft import graft
from dflash_core.export.layouts import Format, gguf_type_for
from dflash_core.families.kind import Kind, kind_of
from dflash_core.families.mtp.head import Head, own_head
from dflash_core.finding import ERROR
from dflash_core.formatting import plural
from dflash_core.kinds import shared_report
from dflash_core.pair.pair import open_as_drafter, open_model
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import Method
from dflash_core.sharing.model_card import model_card
from dflash_core.store.runs import load_run
from dflash_core.target.target import read_target
from dflash_lens.app.cli.options import (
    Concurrency,
    ConfigFlags,
    ContextLength,
    DrafterIfAny,
    FormatOption,
    Target,
    input_files,
    require_method_of,
    say_findings,
    target_alone,
)
from dflash_lens.app.cli.output import StagePrinter, say, show


def export(
    target: Target,
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder to write, or a FILE.gguf.")],
    given: ConfigFlags,
    drafter: DrafterIfAny = None,
    method: Annotated[
        str | None,
        Option(metavar="mtp", help="Graft the drafter's MTP head onto a copy of the target, or mend its own."),
    ] = None,
    layout: FormatOption = Format.DFLASH,
    gguf_type: Annotated[str | None, Option(metavar="TYPE", help="BF16, F16, F32 or Q8_0; its own if unset.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an earlier export, or move a drafter aside.")] = False,
    concurrency: Concurrency = None,
    context_length: ContextLength = None,
    dtype: Annotated[
        str, Option(metavar="NAME", help="The dtype in the printed commands, and of a new GGUF.")
    ] = "auto",
    port: Annotated[int | None, Option(min=1, max=65535, help="The port in the printed commands.")] = None,
    readme: Annotated[
        int | None, Option(min=0, metavar="RUN", help="Add that run's report as README.md. It must be of this drafter.")
    ] = None,
) -> None:
    """Write a folder that engines load, and print the commands that serve it."""
    serving = {"concurrency": concurrency, "context_length": context_length, "dtype": dtype}
    if head := _head_to_graft(drafter, target, method, given):
        if readme is not None:
            raise InputError("A graft keeps its target's README.md.", "--readme")
        if layout is not Format.DFLASH or gguf_type:
            raise InputError("A graft is written as safetensors. Convert it with llama.cpp's converter.", "--format")
        return _graft(head, pasted_path(output), serving, port)
    folder, pair = pasted_path(output), given.pair(drafter or "", target)
    require_method_of(pair, method)
    destination = destination_for(pair, folder, force, input_files(given.file))
    generated = given.config(pair)
    findings = review_config(pair, generated)
    require_no_errors(findings, pair)
    say_findings([finding for finding in findings if finding.severity is not ERROR], pair, generated, layout)
    setting = setting_for(Contender.of(pair, generated), **serving)
    kind = gguf_type_for(pair, gguf_type, dtype if layout is Format.GGUF else "auto")
    card = None if readme is None else model_card(load_run(readme), shared_report(readme), pair, generated)
    exported = write_export(pair, generated, destination, layout, StagePrinter(), gguf_type=kind, readme=card)
    say(exported.summary)
    if layout is Format.GGUF and not pair.target.checkpoint.is_gguf:
        say(f"note: llama.cpp needs the target as a GGUF too, in place of {CONVERTED_TARGET}. {CONVERT}")
    say(
        f"To serve {plural(setting.concurrency, 'request')} of {setting.context_length:,} tokens at "
        "once (`dflash-lens plan` says how many fit your card):"
    )
    for command in commands_for_any_card(pair.target, setting, str(exported.served), layout, port):
        show(shlex.join(command))
    return None


def _head_to_graft(drafter: str | None, target: str, method: str | None, given: ConfigFlags) -> Head | None:
    """The drafter may be a head, or a whole model that holds one. None for any other drafter."""
    if drafter is None:
        return own_head(target_alone(target, method, given))
    source = open_as_drafter(drafter)
    kind = kind_of(source)
    holds_a_head = kind is Kind.TARGET and source.headers and (method or own_head(read_target(source)).layers)
    if not (kind is Kind.MTP or holds_a_head) or kind_of(open_model(target)).is_drafter:
        return None
    return Head(source, target_alone(target, method or "mtp", given))


def _graft(head: Head, folder: Path, serving: dict[str, Any], port: int | None) -> None:
    setting = setting_for(Contender(Method.MTP, head.target), **serving)
    graft(head, folder, StagePrinter())
    say(f"Exported to {folder}: {head.target.checkpoint.name}, with the MTP head of {head.checkpoint.name}.")
    replay = ["dflash-lens", "bench", "--target", str(folder), "--method", "mtp", "--engine", "replay"]
    cause = REPLAY.obstacle(head.target, setting, []) or head.why_not_built_in
    say(f"To see whether the head still drafts well for it: {shlex.join([*replay[:-1], 'vllm'] if cause else replay)}")
    for command in commands_for_a_graft(head.target, setting, str(folder), port):
        show(shlex.join(command))
