"""Buttons that change something. Each acts in a callback, on the ids that it was drawn for, and reports the result."""

from collections.abc import Callable

import streamlit as st

from dflash_core.errors import LensError
from dflash_core.review.markdown import literal
from dflash_lens.app.tab import this_tab
from dflash_lens.app.widgets.text import problem

Action = Callable[[], str | None]
"""Returns a message that says what it did, or None if the page already shows that."""


def action_callback(place: str, action: Action) -> Callable[[], None]:
    """A widget's callback, whose outcome `notice(place)` shows."""

    def callback() -> None:
        notices = this_tab().notices
        try:
            notices[place] = action() or ""
        except LensError as error:
            notices[place] = error

    return callback


def notice(place: str) -> None:
    outcome, placeholder = this_tab().notices.get(place), st.empty()
    if isinstance(outcome, Exception):
        with placeholder:
            problem(outcome)
    elif outcome:
        placeholder.success(literal(outcome), icon=":material/check_circle:")


def destructive(label: str, question: str, confirmation: str, place: str, action: Action, offered_for: object) -> None:
    """A button that asks before it deletes. `question` names what will be deleted.

    The confirmation's key includes `offered_for`, so a click counts only for what was on the screen, and only once.
    """
    with st.popover(label, icon=":material/delete:", key=f"ask_{place}_{offered_for}"):
        st.markdown(literal(question))
        st.button(
            confirmation, type="primary", key=f"confirm_{place}_{offered_for}", on_click=action_callback(place, action)
        )
