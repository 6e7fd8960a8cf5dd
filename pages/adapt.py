"""Train the drafter further on the target's answers to the user's own prompts."""

from functools import partial
from itertools import count
from pathlib import Path

import streamlit as st

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.adapting.request import FEWEST_NEW_TOKENS, AdaptRequest, adapt_request, plan_of
from dflash_core.adapting.results import AdaptRun
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.review.runnable import require_modelled, require_weights
from dflash_core.runs.contender import Contender
from dflash_core.store.run_record import Status
from dflash_core.store.runs import latest_run
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to, switch_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.actions import action_callback, notice
from dflash_lens.app.widgets.adapt_results import adapt_panel
from dflash_lens.app.widgets.export_panel import usual_folder
from dflash_lens.app.widgets.job_form import model_options, new_tokens_input, warn_if_busy
from dflash_lens.app.widgets.job_status import live_panel, start_and_watch, start_button
from dflash_lens.app.widgets.memory_plan import checked_for_memory
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.text import IncompleteError, caption, remark, showing_errors
from dflash_lens.app.widgets.trace_input import prompts_and_trace, trace_api_key


def unused_folder() -> Path:
    folders = (usual_folder(f"{pair.drafter.checkpoint.name[:60]}-adapted-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def request_in_form() -> AdaptRequest | None:
    given = prompts_and_trace("adapting", pair, pair.target, needs_own=True)
    keeps = st.checkbox("Mix in prompts that must not get worse", **remembered("adapting_keeps"))
    kept = prompts_input(pair, "adapting_kept", "Prompts to keep") if keeps else []
    first, second, third = st.columns(3)
    new_tokens = new_tokens_input(first, "adapting", least=FEWEST_NEW_TOKENS)
    minutes = second.number_input(
        "Minutes of training", 0.1, 1e6, None, 1.0, placeholder="Automatic", **remembered("adapting_minutes")
    )
    steps = third.number_input("Steps", 1, 10**8, None, 100, placeholder="Automatic", **remembered("adapting_steps"))
    with st.expander("More options"):
        options = model_options("adapting")
        folder = st.text_input(
            "Folder on the server", placeholder=str(unused_folder()), **remembered("adapting_folder")
        )
        why = "Trains nothing here. It writes the data, the first weights and the commands for several GPUs."
        hand_over = st.checkbox("Hand over to speculators", help=why, **remembered("adapting_hand_over"))
    warn_if_busy(options["gpus"])
    if not given["prompts"] or (keeps and not kept):
        raise IncompleteError(
            "Give prompts to keep." if given["prompts"] else "Give 100 or more prompts like your traffic."
        )
    request = adapt_request(
        pair,
        config,
        keep=kept,
        output=str(pasted_path(folder) if folder.strip() else unused_folder()),
        hand_over=hand_over,
        max_new_tokens=new_tokens,
        minutes=minutes,
        steps=steps,
        **options | given,
    )
    plan = None if hand_over else plan_of(request, Contender.of(pair, config))
    caption(request.split_text + (f" Training, by arithmetic: {plan.verdict}" if plan else ""))
    if plan and not plan.fits and st.checkbox("Try to train anyway", key="adapting_anyway"):
        return request.model_copy(update={"skip_memory_check": True})
    return checked_for_memory(ADAPTATION, request)


def start(request: AdaptRequest) -> None:
    if (latest := latest_run(ADAPTATION.name, request.subject, request.target)) and latest.is_active:
        raise InputError(f"{latest.title} is adapting this drafter already. Stop it first.")
    start_and_watch(ADAPTATION, request, trace_api_key(request))


def next_steps(stored: AdaptRun) -> None:
    run, request = stored.run, stored.request
    if run.status is not Status.FINISHED and not run.is_bad_input:
        again = action_callback("adapting", partial(start, request))
        st.button("Go on", f"again_{run.id}", "From its best step.", again, icon=":material/refresh:")
    if stored.can_export_anyway:
        anyway = action_callback("adapting", partial(start, request.model_copy(update={"export_anyway": True})))
        st.button("Export it anyway", f"anyway_{run.id}", "Nothing is trained again.", anyway)
    if (served := stored.facts.served) and st.button("Benchmark the adapted drafter", f"take_{run.id}", type="primary"):
        session.ask_to_open("drafter", served)
        switch_to("Benchmark")
    if request.hand_over and stored.facts.commands:
        link_to("Training", "Next: follow that run")


st.title("Adapt")
st.markdown("Train the drafter further on the target's own answers to your prompts. Only a better one is exported.")
pair = session.require_pair()
try:
    config = session.current_config(pair)
    require_weights(pair.drafter.checkpoint, pair.target.checkpoint)
    require_modelled(pair, config)
except InputError as error:
    remark(str(error))
    st.stop()
run = latest_run(ADAPTATION.name, pair.drafter.checkpoint.location, pair.target.checkpoint.location)
with st.expander("New adaptation", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    asked = request_in_form()
    if start_button(ADAPTATION, is_ready=bool(asked)) and asked:
        start(asked)
        st.rerun()
if run:
    with st.container(horizontal=True, vertical_alignment="center"):
        if not run.is_active:
            next_steps(AdaptRun(run))
        if run.is_bad_input and "Calibrate" in (run.error or ""):
            link_to("Calibrate", "Next: calibrate it")
    notice("adapting")
    live_panel(run, adapt_panel)
