"""`prompts`."""

from collections import Counter
from typing import Annotated

from typer import Argument

from dflash_core.formatting import join_truncated, plural
from dflash_core.prompts.reading import open_prompts, preview_rows, turns_to_run
from dflash_lens.app.cli import options
from dflash_lens.app.cli.options import Json
from dflash_lens.app.cli.output import dict_table, say, show, show_json, with_flag

SHOWN_ROWS = 20


def prompts(
    location: Annotated[str, Argument(metavar="FILE", help="A file, or a data set on the Hub.")],
    limit: options.Limit = None,
    column: options.PromptColumn = None,
    all_turns: options.AllTurns = False,
    as_json: Json = False,
) -> None:
    """Show a file of prompts as a job would read it."""
    found = open_prompts(location, column, limit)
    read, notes = turns_to_run(found.prompts, all_turns)
    warnings = [*found.warnings, *notes]
    for warning in (*found.warnings, *(with_flag(note, "--all-turns") for note in notes)):
        say(f"warning: {warning}")
    if as_json:
        show_json({"prompts": [prompt.model_dump() for prompt in read], "skipped": found.skipped, "warnings": warnings})
        return
    categories = [f"{name} ({count:,})" for name, count in Counter(each.category for each in read).most_common()]
    show(dict_table(preview_rows(read[:SHOWN_ROWS])))
    show(f"\n{plural(len(read), 'prompt')}, {found.skipped:,} skipped. Categories: {join_truncated(categories, 20)}.")
