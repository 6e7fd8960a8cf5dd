"""Shell commands on a page: each can be copied, and each placeholder in them is explained."""

from collections.abc import Sequence

import streamlit as st

from dflash_core.engines.serving import placeholder_notes
from dflash_lens.app.widgets.components import copy_button
from dflash_lens.app.widgets.text import caption


def command_line(command: str, key: str) -> None:
    with st.container(horizontal=True, wrap=False):
        st.code(command, language="bash", wrap_lines=True)
        copy_button(command, f"copy_{key}")


def explain_placeholders(commands: Sequence[str]) -> None:
    if found := placeholder_notes(commands):
        caption(" ".join(found))
