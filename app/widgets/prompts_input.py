"""The prompts of a job's form, with a preview of how they were read."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.formatting import plural
from dflash_core.pair.examples import DEMO_CAVEAT, is_demo
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import default_prompts
from dflash_core.prompts.prompt import Prompt, user_prompt
from dflash_core.prompts.reading import PromptsFile, open_prompts, preview_rows, read_prompts, turns_to_run
from dflash_core.store.file_stamp import file_stamp
from dflash_core.store.tab_state import keep_tab_state, load_tab_state
from dflash_lens.app.tab import pick_one, remembered, this_tab
from dflash_lens.app.widgets.text import caption, caution, text_table

PREVIEW_ROWS = 5
CACHED_FILES = 4
USUAL_LIMIT = 1000
FILE, LOCATION, TYPED = "A file", "A path or Hub data set", "Typed"


def prompts_input(pair: Pair | None, key: str, label: str = "Prompts", needs_own: bool = False) -> list[Prompt]:
    """Raises InputError for a file that cannot be read. With `needs_own`, no shipped set is offered."""
    demo = pair is not None and is_demo(pair.drafter.checkpoint)
    shipped = "The demo's own" if demo else "Built-in set"
    sources = [FILE, LOCATION, TYPED] if needs_own else [shipped, FILE, LOCATION, TYPED]
    source = pick_one(label, sources, sources[0], f"{key}_{demo}")
    if source in (FILE, LOCATION):
        prompts = _read(_uploaded(f"{key}_file") if source == FILE else _located(f"{key}_location"), key)
    elif source == TYPED:
        text = st.text_area("One prompt a line", **remembered(f"{key}_text"))
        prompts = [user_prompt(line.strip()) for line in text.split("\n") if line.strip()]
    else:
        prompts = default_prompts(pair)
    categories = ", ".join(list(dict.fromkeys(prompt.category for prompt in prompts))[:12])
    held_out = " They were held out of its training." if demo and source == shipped else ""
    caption(
        (f"{plural(len(prompts), 'prompt')}: {categories}.{held_out} " if prompts else "")
        + (DEMO_CAVEAT if demo else "")
    )
    return prompts


Reader = Callable[[str, int], PromptsFile]
"""Takes the column and the limit."""


def _uploaded(key: str) -> Reader | None:
    """Streamlit forgets an upload with its page, so a copy is kept with the tab's state."""
    choices = this_tab().choices

    def keep() -> None:
        file = st.session_state[key]
        choices[f"kept_{key}"] = file and [file.name, keep_tab_state(file.getvalue())]

    forms = "JSON Lines, JSON, CSV, Parquet or text, plain or gzipped: a prompt set or a log of requests"
    if file := st.file_uploader(forms, key=key, on_change=keep):
        return partial(_parsed, file.name, file.file_id, file.getvalue)
    name, state = choices.get(f"kept_{key}") or ("", None)
    if not state:
        return None
    caption(f"Using {name}, which you chose earlier.")
    return partial(_parsed, name, state, partial(load_tab_state, state))


@st.cache_resource(max_entries=CACHED_FILES, show_spinner="Reading the prompts…")
def _parsed(name: str, version: str, _data: Callable[[], bytes | None], column: str, limit: int) -> PromptsFile:
    if (data := _data()) is None:
        raise InputError(f"{name} is no longer kept. Choose it again.")
    return read_prompts(data, name, column, limit)


def _located(key: str) -> Reader | None:
    text = st.text_input("Path or Hub id of the prompts", placeholder="openai/gsm8k", **remembered(key)).strip()
    return partial(_opened, text, file_stamp(pasted_path(text))) if text else None


@st.cache_resource(max_entries=CACHED_FILES, show_spinner="Reading the prompts…")
def _opened(location: str, version: object, column: str, limit: int) -> PromptsFile:
    return open_prompts(location, column, limit)


def _read(reader: Reader | None, key: str) -> list[Prompt]:
    if reader is None:
        return []
    with st.container(horizontal=True, vertical_alignment="bottom"):
        column = st.text_input("Column", placeholder="A usual one", width=200, **remembered(f"{key}_column"))
        limit = st.number_input("Read the first", 1, None, USUAL_LIMIT, 100, width=200, **remembered(f"{key}_limit"))
        all_turns = st.checkbox("Run all turns", **remembered(f"{key}_all_turns"))
    found = reader(column, limit)
    prompts, notes = turns_to_run(found.prompts, all_turns)
    for warning in (*found.warnings, *notes):
        caution(warning)
    if len(found.prompts) == limit:
        st.caption(f"Reading stopped after {plural(limit, 'prompt')}.")
    text_table(preview_rows(prompts[:PREVIEW_ROWS]))
    return prompts
