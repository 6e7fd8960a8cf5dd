"""Arguments that several commands share, and how they are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.formatting import format_value
from dflash_core.pair.generate import corrections, generate_config
from dflash_core.pair.pair import Pair, open_pair
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, JsonFile, parse_json, read_json
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.settings import use_settings
from dflash_lens.app.cli.output import say, with_flags

if TYPE_CHECKING:
    from dflash_core.workload.prompts import Prompt

Drafter = Annotated[str, Argument(metavar="DRAFTER", help="A file, a folder or a Hub id.")]
Target = Annotated[str, Option("--target", metavar="TARGET", help="The model that it drafts for.")]
ConfigFile = Annotated[str | None, Option("--config", metavar="FILE", help="Use this config, not the drafter's own.")]
Bare = Annotated[bool, Option("--bare", help="Ignore the drafter's own config.json or GGUF metadata.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=JSON", help="Set a field. May be repeated.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
PromptsFile = Annotated[str | None, Option("--prompts", metavar="FILE", help="A file, or a data set on the Hub.")]
PromptColumn = Annotated[str | None, Option("--column", metavar="NAME", help="The column that holds the prompts.")]
AllTurns = Annotated[bool, Option("--all-turns", help="Run every turn of each conversation.")]
Limit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Take only the first N prompts.")]
NewTokens = Annotated[int | None, Option("--max-new-tokens", metavar="N", help="The longest answer.")]
Thinking = Annotated[bool | None, Option("--thinking/--no-thinking", help="Unset, the chat template decides.")]
DtypeName = Annotated[str, Option("--dtype", metavar="NAME", help="auto, bfloat16, float16 or float32.")]
Gpus = Annotated[list[str] | None, Option("--gpu", metavar="N,...", help="Which of the visible GPUs it may use.")]
AnswersFromFile = Annotated[
    bool,
    Option(
        "--answers-from-file",
        "--estimate",
        help="Use the answers in the prompts file, for a target larger than memory.",
    ),
]
MinConfidence = Annotated[float, Option("--min-confidence", metavar="P", help="Cut a DSpark block below this.")]
RunName = Annotated[str, Option("--name", metavar="TEXT", help="A name for the stored run.")]
SkipMemoryCheck = Annotated[bool, Option("--skip-memory-check", help="Run a job that by arithmetic does not fit.")]
Concurrency = Annotated[int | None, Option("--concurrency", metavar="N", help="Requests at once; 1 if unset.")]
ContextLength = Annotated[int | None, Option("--context-length", metavar="N", help="Tokens a request; 4096 if unset.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Let a target's own Python code run.")]


def allow_remote_code(allowed: bool) -> None:
    if allowed:
        use_settings(trust_remote_code=True)


def load_pair(drafter: str, target: str, config_file: str | None, bare: bool) -> Pair:
    pair = open_pair(drafter, target, config=load_json(pasted_path(config_file)) if config_file else None, bare=bare)
    for note in (*pair.drafter.notes, *pair.target.checkpoint.notes):
        say(f"note: {note}")
    return pair


def load_json(path: Path) -> JsonFile:
    with reading(path), path.open("rb") as file:
        return read_json(file.read(MAX_JSON_BYTES + 1), path.name)


def load_config(pair: Pair, settings: list[str] | None) -> Config:
    """The generated config with `--set` applied. What was guessed or corrected is said on standard error."""
    config = generate_config(pair)
    for correction in corrections(pair, config):
        say(f"corrected: {correction}")
    if pair.drafter.config and pair.drafter.config.quirks:
        say(f"note: {pair.drafter.config.name} has {' and '.join(pair.drafter.config.quirks)}, which engines refuse.")
    config = config.with_values(dict(map(_setting, settings or [])))
    for name in config.guessed:
        say(f"guess: {name} = {format_value(config[name])}: {config.origins[name].evidence}")
    return config


def load_prompts_or_default(
    location: str | None, pair: Pair | None, limit: int | None, column: str | None, all_turns: bool
) -> "list[Prompt]":
    from dflash_core.jobs.kinds.benchmark import default_prompts
    from dflash_core.workload.prompt_files.reading import open_prompts, turns_to_run

    if not location:
        return default_prompts(pair)[:limit]
    found = open_prompts(location, column, limit)
    prompts, notes = turns_to_run(found.prompts, all_turns)
    for warning in (*found.warnings, *notes):
        say(f"warning: {with_flags(warning)}")
    return prompts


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
