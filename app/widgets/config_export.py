"""Taking a config away: the file in each format, and its review."""

import streamlit as st

from dflash_core.config.config import Config
from dflash_core.export.layouts import Format, format_warnings, formatted
from dflash_core.finding import errors
from dflash_core.formatting import join_truncated, plural
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import to_text
from dflash_core.review.markdown import review_markdown
from dflash_core.review.with_answers import Review
from dflash_lens.app import session
from dflash_lens.app.tab import remembered, this_tab
from dflash_lens.app.widgets.components import download
from dflash_lens.app.widgets.text import caution, showing_errors

FORMAT_LABELS = {
    Format.DFLASH: "Authors' layout (their package, vLLM, SGLang)",
    Format.SPECULATORS: "speculators (vLLM only)",
    Format.GGUF: "GGUF (llama.cpp)",
}


def _usual_format(pair: Pair) -> Format:
    return Format.GGUF if pair.drafter.checkpoint.is_gguf or pair.target.checkpoint.is_gguf else Format.DFLASH


def _format_key(pair: Pair) -> str:
    """Pairs with a GGUF remember their format apart, since they start from another."""
    return "gguf_format" if _usual_format(pair) is Format.GGUF else "format"


def applied_file(pair: Pair, config: Config, review: Review, unapplied: list[str]) -> None:
    st.subheader("config.json as applied")
    titles, usual = FORMAT_LABELS.__getitem__, list(Format).index(_usual_format(pair))
    chosen = st.radio("Format", list(Format), usual, titles, horizontal=True, **remembered(_format_key(pair)))
    layout = Format(chosen or _usual_format(pair))
    with showing_errors():
        text = to_text(formatted(pair, config, layout))
        for warning in format_warnings(pair, config, layout):
            caution(warning)
        if layout is Format.GGUF:
            st.caption("A GGUF has no config.json. These keys go into the file that Export and serve writes.")
        if found := errors(review.findings):
            caution(f"This config still has {plural(len(found), 'error')}, listed above.")
        with st.container(horizontal=True):
            name = "metadata.json" if layout is Format.GGUF else "config.json"
            download(f"Download {name}", lambda: text, name, "application/json", primary=True)
            download("Download the review", lambda: review_markdown(pair, config, review), "review.md", "text/markdown")
            is_edited = session.selection().config_id is not None
            st.button(
                "Reset",
                on_click=session.apply_config,
                args=(None,),
                disabled=not is_edited,
                icon=":material/undo:",
                help="Go to the generated config. The browser's Back undoes that.",
            )
        with st.container():
            if unapplied:
                caution(f"Not applied, and so in no download or export: your edits to {join_truncated(unapplied, 8)}.")
        if is_edited:
            st.caption("Saved. This page's address opens this very config, so it can be shared.")
        with st.container(key="applied_config"):
            st.code(text, language="json", height=360)


def chosen_format(pair: Pair) -> Format:
    return Format(this_tab().choices.get(_format_key(pair), _usual_format(pair)))
