"""Saying that a change of pair has set an applied config aside, with the ways to get it back."""

import streamlit as st

from dflash_core.config import saved
from dflash_core.config.config import Config
from dflash_core.config.saved import Selection
from dflash_lens.app import session
from dflash_lens.app.tab import TOP, this_tab
from dflash_lens.app.widgets.actions import action_callback
from dflash_lens.app.widgets.text import caution


def left_behind_notice() -> None:
    tab = this_tab()
    with st.container():
        if not (config_id := tab.choices.get(session.LEFT_BEHIND)) or tab.selection.config_id:
            return
        owner, config = saved.restore(config_id)
        drafter, target = (session.label(location or "") for location in (owner.drafter, owner.target))
        owners_drafter = f"{drafter}, bare," if owner.bare else drafter
        caution(
            f"Your applied config is set aside, not lost. It belongs to {owners_drafter} with "
            f"{target}; the pair chosen now starts from its generated config."
        )
        with st.container(horizontal=True):
            st.button("Go back to that pair", on_click=_go_back, args=(owner,))
            st.button("Apply it to this pair", on_click=action_callback(TOP, lambda: _carry_over(owner, config)))
            st.button("Dismiss", on_click=tab.choices.pop, args=(session.LEFT_BEHIND, None), type="tertiary")


def _go_back(owner: Selection) -> None:
    this_tab().selection = owner


def _carry_over(owner: Selection, config: Config) -> None:
    """Apply another pair's config. Values that were proved or measured for other models count as edited here."""
    if pair := session.current_pair():
        chosen = session.selection()
        is_same = (chosen.drafter, chosen.target) == (owner.drafter, owner.target)
        session.apply_config(config if is_same else session.generated_config(pair).with_document(config.document))
