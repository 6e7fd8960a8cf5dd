"""Where a job's trace comes from, and with that its prompts."""

import shlex
from typing import Any

import streamlit as st

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.formatting import plural
from dflash_core.jobs.tracing import stored_prompts
from dflash_core.limits import MOST_SEARCHED_PROMPTS
from dflash_core.pair.pair import Pair
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.replay.extraction import command_to_attach, require_extractable, usual_folder
from dflash_core.runs.request import JobRequest
from dflash_core.target.target import Target
from dflash_lens.app.tab import pick_one, remembered
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.text import IncompleteError, caption

AUTO, ATTACHED, STORED = "auto", "attached", "stored"
SOURCES = {
    AUTO: "Automatic",
    "builtin": "Built-in",
    "vllm": "vLLM",
    ATTACHED: "A running vLLM",
    STORED: "Stored states",
}
SOURCES_HELP = "Automatic is the built-in engine where that can run the target, and else vLLM if it is installed."
LAYERS_HELP = "As vLLM was given them, so one higher than a drafter's taps. speculators adds the last layer's."


def prompts_and_trace(key: str, pair: Pair | None, target: Target, needs_own: bool = False) -> dict[str, Any]:
    """The request's fields for both. Stored states bring their own prompts and answers."""
    source = pick_one("Trace with", SOURCES, AUTO, f"{key}_trace", SOURCES_HELP)
    if source == STORED:
        return _stored(key, target)
    fields = _attached(key, target) if source == ATTACHED else {"trace_with": None if source == AUTO else source}
    return fields | {"prompts": prompts_input(pair, f"{key}_prompts", needs_own=needs_own)}


def trace_api_key(request: JobRequest) -> str:
    """The key that was typed for an attached server, if the request has one."""
    return str(st.session_state.get("trace_api_key") or "") if request.trace_url else ""


def _attached(key: str, target: Target) -> dict[str, Any]:
    require_extractable(target)
    first, second, third, fourth = st.columns([3, 4, 2, 2])
    url = first.text_input("Server's URL", placeholder="http://127.0.0.1:8000", **remembered(f"{key}_trace_url"))
    typed = second.text_input("Folder that it writes to", placeholder=usual_folder(), **remembered(f"{key}_trace_to"))
    ids = third.text_input("Layer ids", placeholder="Its own", help=LAYERS_HELP, **remembered(f"{key}_trace_ids"))
    fourth.text_input(
        "Its API key", type="password", help="Never stored.", key="trace_api_key", persist_state="session"
    )
    folder = str(pasted_path(typed)) if typed.strip() else usual_folder()
    caption("This starts one that writes every layer. `dflash-lens traces` prints one for a drafter's taps alone.")
    command = shlex.join(command_to_attach(target, range(target.num_hidden_layers), folder, "auto"))
    explain_placeholders([command])
    command_line(command, f"{key}_extraction")
    if not url.strip():
        raise IncompleteError("Give the server's URL.")
    return {"trace_url": url, "trace_folder": folder, "trace_layers": parse_whole_numbers(ids, "Layer ids")}


def _stored(key: str, target: Target) -> dict[str, Any]:
    first, second, third = st.columns([4, 2, 2])
    typed = first.text_input("speculators' data folder", **remembered(f"{key}_stored_folder"))
    ids = second.text_input("Layer ids", placeholder="2, 17, 32", help=LAYERS_HELP, **remembered(f"{key}_stored_ids"))
    count = third.number_input("Conversations", 1, None, MOST_SEARCHED_PROMPTS, **remembered(f"{key}_stored_count"))
    if not (typed.strip() and ids.strip()):
        raise IncompleteError("Give the folder that holds hidden_states, and the ids of its layers.")
    folder = str(pasted_path(typed))
    fields = stored_prompts(folder, target.checkpoint, count)
    caption(f"{plural(len(fields['prompts']), 'conversation')}, each with its stored answer.")
    return fields | {"trace_folder": folder, "trace_layers": parse_whole_numbers(ids, "Layer ids")}
