"""Replays that start with one click: ranking a checkpoint, and checking a server's figure."""

import streamlit as st

from dflash_core.benchmark.diagnosis import replay_of_server_run, replayable_setting
from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.benchmark.library_ranking import alike_in_library, ranking_request
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.results import Results
from dflash_core.formatting import plural
from dflash_core.pair.pair import Pair
from dflash_core.runs.contender import open_first_drafter
from dflash_core.runs.request import Method
from dflash_lens.app import session
from dflash_lens.app.navigation import switch_to
from dflash_lens.app.widgets.job_status import start_and_watch


def other_checkpoints(pair: Pair) -> dict[str, str]:
    """Labels by location: those found beside the drafter, and the library's that are like it."""
    own = pair.drafter.checkpoint
    beside = own.siblings or (session.siblings("drafter") if own.location in session.siblings("drafter") else [])
    others = [*beside, *(entry.location for entry in alike_in_library(pair))]
    return {location: session.label(location) for location in others if location != own.location}


def offer_ranking(pair: Pair) -> None:
    can_run = pair.drafter.kind.is_modelled and not (
        pair.drafter.checkpoint.why_unrunnable or pair.target.checkpoint.why_unrunnable
    )
    others = other_checkpoints(pair) if can_run else {}
    why = "Replays them all, on the prompts of this target's last replay. A bare drafter takes that replay's config."
    if others and st.button(f"Rank against {plural(len(others), 'other')}", icon=":material/leaderboard:", help=why):
        _start(ranking_request(pair, session.current_config(pair), others))


def offer_diagnosis(served: Results) -> None:
    first, pair = served.request.first_drafter, session.current_pair()
    if not replayable_setting(served) or (first and first.method is Method.MTP):
        return
    was_launched = first is not None
    why = "Replays the same prompts, to show what this drafter and config should accept."
    if not was_launched:
        why += " It takes the pair and config chosen here, so choose those that the server runs."
    asked = st.button(
        "Is it my config or my engine?", icon=":material/troubleshoot:", help=why, disabled=not (pair or was_launched)
    )
    if asked:
        pair_and_config = (
            (pair, session.current_config(pair)) if pair and not was_launched else open_first_drafter(served.request)
        )
        _start(replay_of_server_run(served, *pair_and_config))


def _start(request: BenchRequest) -> None:
    start_and_watch(BENCHMARK, request)
    switch_to("Benchmark")
