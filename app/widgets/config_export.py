"""Taking a config away: the file, a loadable folder, and what serving it takes."""

import re

import streamlit as st

from dflash_core.checkpoint.jsonfile import to_text
from dflash_core.checkpoint.local import pasted_path
from dflash_core.checkpoint.reach import require_reach
from dflash_core.pair.config import Config
from dflash_core.pair.export import Format, export_drafter, formatted
from dflash_core.pair.pair import Pair
from dflash_core.pair.speculators import speculators_mask_warning
from dflash_core.review.finding import Finding
from dflash_core.review.markdown import literal, review_markdown
from dflash_core.review.review import errors
from dflash_core.review.runnable import require_no_errors
from dflash_core.store.home import data_folder
from dflash_core.units import plural
from dflash_lens.app import session
from dflash_lens.app.widgets.memory_plan import serving_plan
from dflash_lens.app.widgets.text import caution, download, explained, progress_bar

FORMAT_LABELS = {Format.DFLASH: "Authors' layout (all three engines)", Format.SPECULATORS: "speculators (vLLM only)"}


def applied_file(pair: Pair, config: Config, findings: list[Finding]) -> None:
    st.subheader("config.json as applied")
    chosen = st.radio("Format", list(Format), format_func=FORMAT_LABELS.__getitem__, horizontal=True, key="format")
    layout = chosen or Format.DFLASH
    with explained():
        text = to_text(formatted(pair, config, layout))
        if layout is Format.SPECULATORS and (warning := speculators_mask_warning(config.document)):
            caution(warning)
        if found := errors(findings):
            caution(f"This config still has {plural(len(found), 'error')}, listed above.")
        with st.container(horizontal=True):
            download("Download config.json", text, "config.json", "application/json", primary=True)
            download("Download the review", review_markdown(pair, config, findings), "review.md", "text/markdown")
            is_edited = session.selection().config_id is not None
            st.button(
                "Reset",
                on_click=session.apply_config,
                args=(None,),
                disabled=not is_edited,
                icon=":material/undo:",
                help="Go back to the generated config.",
            )
        if is_edited:
            st.caption("Saved. This page's address opens this very config, so it can be shared.")
        with st.container(key="applied_config"):
            st.code(text, language="json", height=360)


def export_panel(pair: Pair, config: Config, findings: list[Finding]) -> None:
    exports = data_folder("exports")
    usual = exports / re.sub(r"\W+", "-", pair.drafter.checkpoint.name.removesuffix(".safetensors")).strip("-").lower()
    layout = st.session_state.get("format", Format.DFLASH)
    with st.form("export", border=False):
        folder = pasted_path(
            st.text_input(
                "Folder on the server",
                str(usual),
                help="Gets config.json, in the format chosen below, and model.safetensors.",
            )
        )
        overwrite = st.checkbox("Overwrite an earlier export there")
        if st.form_submit_button("Export", type="primary"):
            with explained():
                if folder.resolve().parent != exports.resolve():
                    require_reach(folder)
                require_no_errors(findings, pair)
                export_drafter(pair, config, folder, format=layout, overwrite=overwrite, progress=progress_bar())
                st.success(literal(f"Exported to {folder}"), icon=":material/check_circle:")

    with explained():
        serving_plan(pair, config, str(folder), layout)
