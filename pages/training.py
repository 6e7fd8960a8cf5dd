"""Follow a training run: is it healthy, and which step is best?"""

from functools import partial

import streamlit as st

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind
from dflash_core.jobs.drafters import why_no_mtp
from dflash_core.jobs.kinds.training import NO_REFERENCE, TRAINING, source_location, training_request
from dflash_core.limits import MAX_DRAFTS, MAX_NEW_TOKENS
from dflash_core.review.markdown import literal
from dflash_core.store import library, runs
from dflash_core.workload.request import DEFAULT_NEW_TOKENS, Method, TrainingRequest
from dflash_lens.app import session
from dflash_lens.app.tab import remembered, this_tab
from dflash_lens.app.widgets.actions import action_callback, notice
from dflash_lens.app.widgets.job_form import answers_from_file_option, model_options
from dflash_lens.app.widgets.job_status import live_panel, own_run, start_and_watch, start_button
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.text import remark, showing_errors
from dflash_lens.app.widgets.training_results import training_panel

FOLDER, LIBRARY = "A trainer's folder", "Library entries"
REFERENCES = {Method.MTP.value: "The target's MTP head", Method.NGRAM.value: "N-gram lookup", NO_REFERENCE: "Nothing"}


def chosen_sources() -> list[str]:
    way = st.segmented_control(
        "Checkpoints", [FOLDER, LIBRARY], default=FOLDER, required=True, **remembered("training_way")
    )
    if way == LIBRARY:
        if st.checkbox(f"All {len(drafters):,} drafters", **remembered("training_all")):
            return list(drafters)
        return st.multiselect("Entries", drafters, None, drafters.__getitem__, **remembered("training_entries"))
    why = "On the server, as SpecForge, speculators or the Hugging Face Trainer writes it."
    text = st.text_input("Folder", placeholder="~/runs/dflash", help=why, **remembered("training_folder")).strip()
    return [source_location(text)] if text else []


def request_in_form(sources: list[str]) -> TrainingRequest | None:
    prompts = prompts_input(pair, "training_prompts")
    first, second, third = st.columns(3)
    new_tokens = first.number_input(
        "New tokens, at most", 2, MAX_NEW_TOKENS, DEFAULT_NEW_TOKENS, step=16, **remembered("training_new_tokens")
    )
    has_mtp = not why_no_mtp(target, REPLAY)
    names = {name: text for name, text in REFERENCES.items() if has_mtp or name != Method.MTP} | drafters
    reference = second.selectbox(
        "Against", names, 0 if has_mtp else 1, names.__getitem__, **remembered(f"training_against_{has_mtp}")
    )
    drafts = third.number_input(
        "Drafts a step", 1, MAX_DRAFTS, None, placeholder="The drafter's own", **remembered("training_drafts")
    )
    with st.container(horizontal=True):
        watch = st.checkbox("Watch for new checkpoints", True, **remembered("training_watch"))
        why = "For checkpoints that are saved without one. It is the one on the Config page."
        has_config = pair is not None and pair.drafter.kind.has_config
        takes_config = st.checkbox(
            "Use the chosen drafter's config for all",
            help=why,
            disabled=not has_config,
            **remembered("training_config"),
        )
    with st.expander("More options"):
        options = model_options("training", without_gpus="The CPU, since training has them")
        options["answers_from_file"] = answers_from_file_option("training")
        options["skip_memory_check"] = st.checkbox("Skip the memory check", key="training_skip_memory_check")
    if not (sources and prompts):
        remark("Give some prompts." if sources else "Say where the checkpoints are.")
        return None
    config = session.current_config(pair).document if pair and has_config and takes_config else None
    return training_request(
        sources,
        target,
        reference,
        config=config,
        prompts=prompts,
        max_new_tokens=new_tokens,
        drafts=drafts,
        watch=watch,
        **options,
    )


def start(request: TrainingRequest) -> None:
    """A second watcher of one folder would score everything twice."""
    if (latest := runs.latest_run(TRAINING.name, request.drafter, request.target)) and latest.is_active:
        raise InputError(f"{latest.title} is following these checkpoints already. Stop it first.")
    start_and_watch(TRAINING, request)


def start_again(run_id: int) -> None:
    start(TrainingRequest.model_validate_json(runs.load_request(run_id)))


def run_on_show() -> runs.Run | None:
    """This target's latest for the folder in the form, or else its latest of all."""
    stored = runs.runs_of(TRAINING.name, target.checkpoint.location)[::-1]
    folder = str(st.session_state.get("training_folder") or this_tab().choices.get("training_folder") or "").strip()
    own = own_run(TRAINING.name)
    wanted = own.drafter if own else str(pasted_path(folder)) if folder else None
    return next((run for run in stored if run.drafter == wanted), stored[0] if stored else None)


st.title("Training")
target, pair = session.require_target(), session.current_pair()
drafters = {
    entry.location: session.label(entry.location) for entry in library.library() if Kind(entry.kind).is_modelled
}
run = run_on_show()
if run is None:
    st.markdown("Score a run's checkpoints as they are saved: is it healthy, and which step is best?")
with st.expander("Follow a run", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    request = request_in_form(chosen_sources())
    if start_button(TRAINING, is_ready=bool(request)) and request:
        start(request)
        st.rerun()
if run:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(literal(run.drafter or ""), width="content")
        if not run.is_active:
            again = action_callback("training", partial(start_again, run.id))
            why = "With the same settings. What was scored is not scored again."
            st.button("Go on", f"again_{run.id}", why, on_click=again, icon=":material/refresh:")
    notice("training")
    live_panel(run, training_panel)
