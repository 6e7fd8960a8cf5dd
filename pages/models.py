"""Choose the drafter and the target."""

from dataclasses import replace

import streamlit as st

from dflash_core.config.saved import Selection
from dflash_core.families.reading import own_config
from dflash_core.pair import examples
from dflash_core.pair.pair import Pair, SwappedError
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.checkup_start import checkup_button
from dflash_lens.app.widgets.left_behind import left_behind_notice
from dflash_lens.app.widgets.library_panel import library_panel
from dflash_lens.app.widgets.model_picker import model_picker
from dflash_lens.app.widgets.replays import offer_ranking
from dflash_lens.app.widgets.text import caption, problem, progress_bar, showing_errors


def offer_examples() -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("Or take an example:", width="content")
        demo = st.button(
            "Runnable demo",
            icon=":material/play_arrow:",
            help="SmolLM2-135M (a 273 MB download) and a small drafter trained for it.",
            on_click=session.select,
            args=(Selection(examples.DEMO_DRAFTER, examples.DEMO_TARGET),),
        )
        st.button(
            "Qwen3.6-27B shapes",
            icon=":material/deployed_code:",
            help="Its real sizes and its drafter's, with no weights and no download.",
            on_click=session.select,
            args=(Selection(examples.SHAPES_DRAFTER, examples.SHAPES_TARGET),),
        )
    if demo:
        with showing_errors():
            session.checkpoint_at(examples.DEMO_TARGET).fetch(progress_bar())
            st.rerun()


def say_what_is_next(pair: Pair) -> None:
    if chosen.drafter == examples.DEMO_DRAFTER:
        st.info(examples.DEMO_CAVEAT, icon=":material/science:")
    if chosen.drafter == examples.SHAPES_DRAFTER or chosen.target == examples.SHAPES_TARGET:
        st.info(examples.NO_WEIGHTS, icon=":material/deployed_code:")
    for note in set(pair.drafter.notes) - set(pair.drafter.checkpoint.notes):
        caption(note)
    if pair.drafter.kind.has_config:
        with showing_errors():
            checkup_button(pair)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if own_config(pair.drafter.checkpoint) and pair.drafter.proof:
            why = "Set the drafter's own config aside, as if only its weights had arrived."
            key, other = f"bare_{chosen}", replace(chosen, bare=not chosen.bare)
            st.toggle("Start from the bare file", chosen.bare, key, why, on_change=session.select, args=(other,))
        link_to("Compare", "Compare the two")
        link_to("Config", "Review the config")
        offer_ranking(pair)


chosen = session.selection()
with st.container(border=True):
    st.markdown(
        ":orange[**DFlash Lens**] takes a speculative-decoding drafter from a bare file to a config that is shown to "
        "be right, and to a measured speed-up. Choose a pair and run the checkup; then benchmark it, adapt it to "
        "your prompts and watch it in production."
    )
st.title("Models")
st.markdown("Choose a drafter and the target that it drafts for. Only headers are read until a job needs the weights.")
offer_examples()
left_behind_notice()
verdict = st.container()
for column, role in zip(st.columns(2, border=True), session.ROLES, strict=True):
    with column:
        model_picker(role, getattr(chosen, role))
with verdict, showing_errors():
    try:
        if pair := session.current_pair():
            say_what_is_next(pair)
        elif chosen.target and not chosen.drafter:
            link_to("Config", "No drafter yet? Get a config to train")
    except SwappedError as error:
        problem(error)
        st.button(
            "Swap them", type="primary", on_click=session.select, args=(Selection(chosen.target, chosen.drafter),)
        )
library_panel()
