"""Follow a training run: is it healthy, and which step is best?"""

from functools import partial
from pathlib import Path

import streamlit as st

from dflash_core.adapting.kind import ADAPTATION
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.engines.registry import REPLAY
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind
from dflash_core.limits import MAX_DRAFTS
from dflash_core.review.markdown import literal
from dflash_core.runs.request import Method
from dflash_core.store import library, runs
from dflash_core.store.run_record import Run
from dflash_core.training.kind import NO_REFERENCE, TRAINING, source_location, training_request
from dflash_core.training.records import TrainingRequest, short_hash
from dflash_lens.app import session
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import pick_one, remembered, this_tab
from dflash_lens.app.widgets.actions import action_callback, notice
from dflash_lens.app.widgets.adapt_results import adapt_panel
from dflash_lens.app.widgets.bench_form import METHOD_NAMES
from dflash_lens.app.widgets.export_panel import usual_folder
from dflash_lens.app.widgets.job_form import answers_from_file_option, model_options, new_tokens_input
from dflash_lens.app.widgets.job_status import live_panel, own_run, start_and_watch, start_button
from dflash_lens.app.widgets.text import remark, showing_errors
from dflash_lens.app.widgets.trace_input import prompts_and_trace, trace_api_key
from dflash_lens.app.widgets.training_results import training_panel

FOLDER, LIBRARY = "A trainer's folder", "Library entries"
REFERENCES = METHOD_NAMES | {NO_REFERENCE: "Nothing"}


def chosen_sources() -> list[str]:
    way = pick_one("Checkpoints", [FOLDER, LIBRARY], FOLDER, "training_way")
    if way == LIBRARY:
        if st.checkbox(f"All of the library's drafters ({len(drafters):,})", **remembered("training_all")):
            return list(drafters)
        return st.multiselect("Entries", drafters, None, drafters.__getitem__, **remembered("training_entries"))
    why = "On the server, as SpecForge, speculators, ModelOpt or the Hugging Face Trainer writes it."
    text = st.text_input("Folder", placeholder="~/runs/dflash", help=why, **remembered("training_folder")).strip()
    return [source_location(text)] if text else []


def request_in_form(sources: list[str]) -> TrainingRequest | None:
    given = prompts_and_trace("training", pair, target)
    first, second, third = st.columns(3)
    new_tokens = new_tokens_input(first, "training", least=2)
    has_mtp = not REPLAY.why_no_mtp(target)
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
        why = "An export in the data folder, made each time that a step is the best so far, before it can be deleted."
        keeps_best = st.checkbox("Keep a copy of the best step", help=why, **remembered("training_keep_best"))
    with st.expander("More options"):
        options = model_options("training", without_gpus="None: the CPU")
        options["answers_from_file"] = given.get("answers_from_file") or answers_from_file_option("training")
        options["skip_memory_check"] = st.checkbox("Skip the memory check", key="training_skip_memory_check")
    if not (sources and given["prompts"]):
        remark("Give some prompts." if sources else "Say where the checkpoints are.")
        return None
    config = session.current_config(pair).document if pair and has_config and takes_config else None
    return training_request(
        sources,
        target,
        reference,
        config=config,
        max_new_tokens=new_tokens,
        drafts=drafts,
        watch=watch,
        keep_best=str(folder_for_best(sources[0])) if keeps_best else None,
        **options | given,
    )


def folder_for_best(source: str) -> Path:
    """Two trainers' folders may have one name."""
    return usual_folder(f"best-{Path(source).name[:60]}-{short_hash(source, target.checkpoint.location)[:6]}")


def start(request: TrainingRequest) -> None:
    """A second watcher of one folder would score everything twice."""
    if (latest := runs.latest_run(TRAINING.name, request.subject, request.target)) and latest.is_active:
        raise InputError(f"{latest.title} is following these checkpoints already. Stop it first.")
    start_and_watch(TRAINING, request, trace_api_key(request))


def start_again(run_id: int) -> None:
    start(TrainingRequest.model_validate_json(runs.load_request(run_id)))


def latest_by_folder() -> dict[str, Run]:
    """For each folder that was followed with this target, its latest run. The newest comes first."""
    latest: dict[str, Run] = {}
    for run in reversed(runs.runs_of(TRAINING.name, target.checkpoint.location)):
        latest.setdefault(run.drafter or "", run)
    return latest


def run_on_show() -> Run | None:
    """For the folder that the user picks. At first that is the one that this tab started, or the one in the form."""
    if not (latest := latest_by_folder()):
        return None
    typed = str(st.session_state.get("training_folder") or this_tab().choices.get("training_folder") or "").strip()
    own = own_run(TRAINING)
    usual = own.drafter if own else str(pasted_path(typed)) if typed else None
    if len(latest) == 1:
        return next(iter(latest.values()))
    folder = st.selectbox(
        "Followed folder",
        latest,
        list(latest).index(usual) if usual in latest else 0,
        lambda location: location if location.startswith("/") else session.label(location),
        **remembered(f"training_shown_{own and own.id}_{target.checkpoint.location}"),
    )
    return latest[folder]


st.title("Training")
target, pair = session.require_target(), session.current_pair()
drafters = {
    entry.location: session.label(entry.location) for entry in library.library() if Kind(entry.kind).is_modelled
}
run = run_on_show()
adapting = next(reversed(runs.runs_of(ADAPTATION.name, target.checkpoint.location)), None)
if run is None:
    st.markdown("Score a run's checkpoints as they are saved: is it healthy, and which step is best?")
with st.expander("Follow a run", expanded=run is None, key=f"form_{run and run.id}"), showing_errors():
    request = request_in_form(chosen_sources())
    if start_button(TRAINING, is_ready=bool(request)) and request:
        start(request)
        st.rerun()
if adapting and (adapting.is_active or not run or adapting.id > run.id):
    st.subheader(literal(f"Adapting {session.label(adapting.drafter or '')}"))
    live_panel(adapting, adapt_panel)
if run:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(literal(run.drafter or ""), width="content")
        if not run.is_active:
            again = action_callback("training", partial(start_again, run.id))
            why = "With the same settings. What was scored is not scored again."
            st.button("Go on", f"again_{run.id}", why, on_click=again, icon=":material/refresh:")
    notice("training")
    live_panel(run, training_panel)
    link_to("Choose", "Next: see whether the best step is worth shipping")
    link_to("Runs", "Or export this run", run=str(run.id))
