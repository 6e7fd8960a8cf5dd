"""The pair in hand, on every page."""

import streamlit as st

from dflash_core.errors import LensError
from dflash_core.review.markdown import literal
from dflash_lens.app import session

ROLE_BADGES = {"drafter": ":orange-badge[:material/bolt: Drafter]", "target": ":blue-badge[:material/target: Target]"}


def sidebar() -> None:
    chosen = session.selection()
    with st.sidebar:
        for role, location in zip(session.ROLES, (chosen.drafter, chosen.target), strict=True):
            st.markdown(f"{ROLE_BADGES[role]}  \n:small[{literal(_name(location))}]")
        if chosen.config_id or chosen.bare:
            st.caption("With a saved config" if chosen.config_id else "From the bare file")


def _name(location: str | None) -> str:
    try:
        return session.checkpoint_at(location).name if location else "Not chosen"
    except LensError:
        return "Cannot be read"
