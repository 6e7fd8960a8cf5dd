"""What one browser tab has chosen, and how that survives a change of page, a reload and Back.

The address names the pair or its applied config, and a file in the data folder that holds every other choice. It is
read when a session starts. After that the address is rewritten from the session, except that Back and Forward restore
the pair and config of their history entry. widgets/tab.js keeps one such entry for each page, pair and config.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from dflash_core.config import saved
from dflash_core.config.saved import Selection
from dflash_core.errors import InputError
from dflash_core.store.tab_state import keep_tab_state, load_tab_state
from dflash_core.store.upgrade import upgraded_choices

TOP = "top"
"""The place above a page's title."""


@dataclass
class Tab:
    """A tab's state.

    A newer click can interrupt a script at any use of st.session_state, but not at a change to this.
    """

    selection: Selection = field(default_factory=Selection)
    choices: dict[str, Any] = field(default_factory=dict)
    """JSON values by name: those of `widgets`, and any that the pages note themselves."""
    widgets: set[str] = field(default_factory=set)
    page: str = ""
    is_arriving: bool = False
    """True from a change of page until that page resets it."""
    runs: list[str] = field(default_factory=list)
    """The run ids in the address of the Runs page."""
    notices: dict[str, str | Exception] = field(default_factory=dict)
    """For each place on the page, what the last action there did or why it failed."""
    opening: dict[str, str] = field(default_factory=dict)
    """By role, what the user has asked to open. Whichever page runs next does it."""
    labels: dict[str, str] = field(default_factory=dict)
    script_runs: int = 0


def this_tab() -> Tab:
    tab: Tab = st.session_state.setdefault("tab", Tab())
    return tab


class Remembered(TypedDict):
    key: str
    persist_state: Literal["session"]


def remembered(key: str) -> Remembered:
    """The arguments that make a widget keep its value. Its key must name whatever its default depends on."""
    tab = this_tab()
    if key not in st.session_state and key in tab.choices:
        st.session_state[key] = tab.choices[key]
    tab.widgets.add(key)
    return {"key": key, "persist_state": "session"}


def set_widget(key: str, value: Any) -> None:
    """Set a remembered widget's value. Call this before the widget is drawn."""
    st.session_state[key] = this_tab().choices[key] = value


def read_address(page: str) -> None:
    """Restore the tab from its address where needed. Called at the start of every script run."""
    tab, query, context = this_tab(), st.query_params, get_script_run_ctx()
    is_new, is_back = not tab.page, bool(context and context.is_history_navigation)
    if is_new:
        with suppress(ValueError, TypeError):
            tab.choices = upgraded_choices(dict(json.loads(load_tab_state(query.get("choices", "")) or "{}")))
    if is_back or page != tab.page:
        tab.runs, tab.notices, tab.is_arriving = query.get_all("run"), {}, True
    if is_new or is_back:
        tab.selection = Selection(query.get("drafter"), query.get("target"), query.get("bare") == "1")
        if config_id := query.get("config"):
            try:
                tab.selection = saved.restore(config_id)[0]
            except InputError as error:
                tab.notices[TOP] = error
    tab.page, tab.script_runs = page, tab.script_runs + 1
    tab.choices |= {key: st.session_state[key] for key in tab.widgets if key in st.session_state}


def write_address() -> None:
    """Put the tab's state into its address.

    The first script run is skipped: tab.js has not loaded yet, so the change would add an entry to the history.
    """
    tab = this_tab()
    if tab.script_runs == 1:
        return
    chosen = tab.selection
    pair = {"drafter": chosen.drafter, "target": chosen.target, "bare": "1" if chosen.bare else None}
    named: dict[str, str | None] = {"config": chosen.config_id} if chosen.config_id else pair
    if tab.choices:
        named["choices"] = keep_tab_state(json.dumps(tab.choices, sort_keys=True).encode())
    wanted = {name: [value] for name, value in named.items() if value} | ({"run": tab.runs} if tab.runs else {})
    if wanted != {name: st.query_params.get_all(name) for name in st.query_params}:
        st.query_params.from_dict(wanted)


def pick_one(label: str, options: Collection[str], default: str, key: str, help: str | None = None) -> str:
    """A remembered row of buttons, one of which is always on. A mapping gives each option's label."""
    shown = options.__getitem__ if isinstance(options, Mapping) else str
    return st.segmented_control(
        label, list(options), default=default, required=True, format_func=shown, help=help, **remembered(key)
    )
