"""The chosen pair, shown on every page."""

import streamlit as st

from dflash_core.errors import LensError
from dflash_core.review.markdown import literal
from dflash_lens.app import session
from dflash_lens.app.charts.style import DRAFTER

ROLE_BADGES = {"drafter": ":orange-badge[:material/bolt: Drafter]", "target": ":blue-badge[:material/target: Target]"}
LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 170 32" width="170" height="32">'
    f'<g fill="none" stroke="{DRAFTER}" stroke-width="3" stroke-linecap="round">'
    '<circle cx="13" cy="14" r="8"/><path d="M19 20l7 7"/></g>'
    f'<text x="33" y="23" font-family="sans-serif" font-size="19" font-weight="700" fill="{DRAFTER}">DFlash Lens</text>'
    "</svg>"
)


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
