"""`config`, `check` and `export`."""

import shlex
from enum import StrEnum
from typing import Annotated

from typer import Exit, Option

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config import Config
from dflash_core.engines.registry import reviewed_engines
from dflash_core.finding import ERROR, NOTE, Finding, errors
from dflash_core.formatting import format_value, plural
from dflash_core.pair.export.export import destination_for, write_export
from dflash_core.pair.export.layouts import Format, format_warnings, formatted, gguf_type_for
from dflash_core.pair.pair import Pair
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors
from dflash_core.review.verdict import for_engine, verdicts
from dflash_lens.app.cli.options import (
    Bare,
    Concurrency,
    ConfigFile,
    ContextLength,
    Drafter,
    Json,
    Settings,
    Target,
    load_config,
    load_pair,
)
from dflash_lens.app.cli.output import StagePrinter, say, show, show_json

FormatOption = Annotated[Format, Option("--format", help="The authors' layout, the speculators format, or GGUF.")]
Judge = StrEnum("Judge", list(reviewed_engines()))  # type: ignore[misc]


def config(
    drafter: Drafter,
    target: Target,
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    layout: FormatOption = Format.DFLASH,
) -> None:
    """Print the drafter's config.json, or its GGUF metadata. Guesses and findings go to standard error."""
    pair = load_pair(drafter, target, config_file, bare)
    generated = load_config(pair, settings)
    findings = review_config(pair, generated)
    _warn(findings, pair, generated, layout)
    show_json(formatted(pair, generated, layout))
    raise Exit(1 if errors(findings) else 0)


def check(
    drafter: Drafter,
    target: Target,
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    engine: Annotated[Judge | None, Option(help="Judge for one engine; dflash is the authors' package.")] = None,
    as_json: Json = False,
) -> None:
    """Review a config against the weights and the target. Exits with 1 on an error finding."""
    pair = load_pair(drafter, target, config_file, bare)
    findings = review_config(pair, load_config(pair, settings) if settings else None)
    judged = [verdict for verdict in verdicts(findings) if engine in (None, verdict.engine)]
    if engine:
        findings = for_engine(findings, engine)
    if as_json:
        summaries = {verdict.engine: verdict.summary for verdict in judged}
        states = {each.engine: {"state": each.state, "not_understood": each.not_understood} for each in judged}
        show_json({"findings": [finding.as_json() for finding in findings], "verdicts": summaries, "engines": states})
    else:
        for finding in findings:
            show(f"{_line(finding)}\n    {finding.consequence}")
            if finding.fix:
                show(
                    "    fix: "
                    + shlex.join(p for k, v in finding.fix.items() for p in ("--set", f"{k}={format_value(v, 9999)}"))
                )
        for verdict in judged:
            show(f"{verdict.label}: {verdict.summary}")
    if not engine:
        (say if as_json else show)(
            "The exit status is not any one engine's: it is 0 without an error finding, even if an engine does not run "
            "this. Judge for yours with --engine."
        )
    raise Exit(1 if errors(findings) else 0)


def export(
    drafter: Drafter,
    target: Target,
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder to write, or a FILE.gguf.")],
    config_file: ConfigFile = None,
    bare: Bare = False,
    settings: Settings = None,
    layout: FormatOption = Format.DFLASH,
    gguf_type: Annotated[
        str | None, Option("--gguf-type", "--outtype", metavar="TYPE", help="BF16, F16, F32 or Q8_0; its own if unset.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an earlier export, or move a drafter aside.")] = False,
    concurrency: Concurrency = None,
    context_length: ContextLength = None,
    dtype: Annotated[
        str, Option(metavar="NAME", help="The dtype in the printed commands, and of a new GGUF.")
    ] = "auto",
    port: Annotated[int | None, Option(min=1, max=65535, help="The port in the printed commands.")] = None,
) -> None:
    """Write a folder that engines load, and print the commands that serve it."""
    from dflash_core.engines.llamacpp import CONVERT, CONVERTED_TARGET
    from dflash_core.engines.serving import commands_for_any_card, setting_for

    folder, pair = pasted_path(output), load_pair(drafter, target, config_file, bare)
    destination = destination_for(pair, folder, overwrite=force)
    generated = load_config(pair, settings)
    findings = review_config(pair, generated)
    require_no_errors(findings, pair)
    _warn([finding for finding in findings if finding.severity is not ERROR], pair, generated, layout)
    setting = setting_for(pair, generated, concurrency=concurrency, context_length=context_length, dtype=dtype)
    kind = gguf_type_for(pair, gguf_type, dtype if layout is Format.GGUF else "auto")
    exported = write_export(pair, generated, destination, layout, StagePrinter(), gguf_type=kind)
    say(exported.summary)
    if layout is Format.GGUF and not pair.target.checkpoint.is_gguf:
        say(f"note: llama.cpp needs the target as a GGUF too, in place of {CONVERTED_TARGET}. {CONVERT}")
    say(
        f"To serve {plural(setting.concurrency, 'request')} of {setting.context_length:,} tokens at "
        "once (`dflash-lens plan` says how many fit your card):"
    )
    for command in commands_for_any_card(pair, setting, str(exported.served), layout, port):
        show(shlex.join(command))


def _line(finding: Finding) -> str:
    only = "" if finding.engines == tuple(reviewed_engines()) else f" [{', '.join(finding.engines)}]"
    return f"{finding.severity}: {finding.field}{only}: {finding.message}"


def _warn(findings: list[Finding], pair: Pair, generated: Config, layout: Format) -> None:
    for finding in findings:
        if finding.severity is not NOTE:
            say(_line(finding))
    for warning in format_warnings(pair, generated, layout):
        say(f"warning: {warning}")
