"""Arguments that several commands share, how they are read, and what is said of the config that they name."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.export.layouts import Format, format_warnings
from dflash_core.families.base.fields import ORIGINS_KEY
from dflash_core.families.engines import LOADERS
from dflash_core.families.mtp.head import bundled_dspark_drafts
from dflash_core.finding import NOTE, Finding
from dflash_core.formatting import format_value
from dflash_core.pair.generate import corrections, generate_config
from dflash_core.pair.pair import Pair, open_model, open_pair
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, JsonFile, parse_json, read_json
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.target import target as target_module
from dflash_lens.app.cli.output import say

Drafter = Annotated[str, Argument(metavar="DRAFTER", help="A file, a folder or a Hub id.")]
DrafterIfAny = Annotated[str | None, Argument(metavar="[DRAFTER]", help="A file, a folder or a Hub id.")]
OwnMethod = Annotated[str | None, Option("--method", metavar="mtp", help="With no drafter: the target's own head.")]
Target = Annotated[str, Option("--target", metavar="TARGET", help="The model that it drafts for.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
PromptColumn = Annotated[str | None, Option("--column", metavar="NAME", help="The column that holds the prompts.")]
AllTurns = Annotated[bool, Option("--all-turns", help="Run every turn of each conversation.")]
Limit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Take only the first N prompts.")]
DtypeName = Annotated[str, Option("--dtype", metavar="NAME", help="auto, bfloat16, float16 or float32.")]
Concurrency = Annotated[int | None, Option("--concurrency", metavar="N", help="Requests at once; 1 if unset.")]
ContextLength = Annotated[int | None, Option("--context-length", metavar="N", help="Tokens a request; 4096 if unset.")]
CardName = Annotated[str | None, Option("--card", metavar="NAME", help="Such as H100. Unset, this machine's GPUs.")]
CardSize = Annotated[
    float | None, Option("--gpu-memory-gb", metavar="N", help="In place of --card: its size, as its vendor counts.")
]
CardCount = Annotated[int | None, Option("--gpus", min=1, max=64, metavar="N", help="How many cards to plan for.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Let a target's own Python code run.")]


FormatOption = Annotated[Format, Option("--format", help="The authors' layout, the speculators format, or GGUF.")]
Many = list[str] | None
Named = TypeVar("Named", bound=StrEnum)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A command's parameter whose type is a dataclass stands for a flag for each of its fields."""
    declared = signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)}
    flags = [
        own
        for n, each in declared.items()
        for own in (signature(groups[n]).parameters.values() if n in groups else [each])
    ]

    def run(**values: Any) -> None:
        given = {name: group(**{f.name: values.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**given, **values)

    vars(run)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flags])
    return run


@dataclass(frozen=True)
class ConfigFlags:
    file: Annotated[str | None, Option("--config", metavar="FILE", help="In place of the drafter's own.")] = None
    bare: Annotated[bool, Option("--bare", help="Ignore the drafter's own config.json or GGUF metadata.")] = False
    edits: Annotated[Many, Option("--set", metavar="KEY=JSON", help="Set a field. May be repeated.")] = None

    @property
    def values(self) -> dict[str, Any]:
        return dict(map(_setting, self.edits or []))

    def pair(self, drafter: str, target: str) -> Pair:
        pair = open_pair(
            drafter, target, config=load_json(pasted_path(self.file)) if self.file else None, bare=self.bare
        )
        for note in (*pair.drafter.notes, *pair.target.checkpoint.notes):
            say(f"note: {note}")
        return pair

    def config_if_any(self, pair: Pair) -> Config | None:
        """An MTP head has none."""
        return self.config(pair) if pair.drafter.kind.has_config or self.edits or self.file else None

    def config(self, pair: Pair) -> Config:
        """The generated config with `--set` applied. What was guessed or corrected is said on standard error."""
        config, own = generate_config(pair), pair.drafter.config
        for correction in corrections(pair, config):
            say(f"corrected: {correction}")
        if own and own.quirks:
            say(f"note: {own.name} has {' and '.join(own.quirks)}, which engines refuse.")
        config = config.with_stated(self.values)
        if config.guessed:
            say(f"guess: {', '.join(config.guessed)}. The config's {ORIGINS_KEY} has the reason for each.")
        return config


def target_alone(target: str, method: str | None, given: ConfigFlags) -> target_module.Target:
    """For a command that was given no drafter."""
    if method is None:
        raise InputError("Give a drafter, or --method mtp for the target's own head.")
    if given != ConfigFlags():
        raise InputError("--config, --bare and --set are for a drafter, but there is none.")
    opened = target_module.read_target(checkpoint := open_model(target))
    if method.lower() not in ("mtp", *(["dspark"] if bundled_dspark_drafts(opened) else [])):
        raise InputError(f"Without a drafter, the method is mtp, not {format_value(method, 40)}.", "--method")
    for note in checkpoint.notes:
        say(f"note: {note}")
    return opened


def require_method_of(pair: Pair, method: str | None) -> None:
    own = pair.drafter.family.method if pair.drafter.kind.has_config else "mtp"
    if method and method.lower() != own:
        raise InputError(f"The method of {pair.drafter.checkpoint.name} is {own}. Leave the drafter out, or --method.")


def load_json(path: Path) -> JsonFile:
    with reading(path), path.open("rb") as file:
        return read_json(file.read(MAX_JSON_BYTES + 1), path.name)


def _setting(text: str) -> tuple[str, Any]:
    """Parse KEY=JSON. A plain word needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set {text}: write it as KEY=JSON, such as block_size=8.")
    try:
        return key, parse_json(value, f"--set {key}")[0]
    except InputError:
        if value.isidentifier():
            return key, value
        raise


def numbers(texts: list[str] | None, flag: str) -> list[int]:
    """From a repeated flag, each value of which may be a list with commas."""
    return parse_whole_numbers(",".join(texts or []), flag)


def input_files(*locations: str | None) -> list[Path]:
    """What a command reads, as far as it is on this machine, so that no output lands on it."""
    return [pasted_path(location) for location in locations if location]


def named(choices: type[Named], texts: Many, flag: str) -> list[Named]:
    """From a repeated flag, each value of which may be a list with commas."""
    names = [name.strip().lower().replace("_", "-") for text in texts or [] for name in text.split(",")]
    if unknown := [name for name in names if name not in list(choices)]:
        raise InputError(f"{flag} must be one of {', '.join(choices)}, not {format_value(unknown[0], 60)}.")
    return list(map(choices, dict.fromkeys(names)))


def finding_line(finding: Finding) -> str:
    only = "" if finding.engines == tuple(LOADERS) else f" [{', '.join(finding.engines)}]"
    return f"{finding.severity}: {finding.field}{only}: {finding.message}"


def say_findings(findings: list[Finding], pair: Pair, generated: Config, layout: Format) -> None:
    for finding in findings:
        if finding.severity is not NOTE:
            say(finding_line(finding))
    for warning in format_warnings(pair, generated, layout):
        say(f"warning: {warning}")
