"""The form that says which ways of drafting to set side by side."""

from typing import Any

import streamlit as st

from dflash_core.describe.labels import labels
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.families.kind import Kind
from dflash_core.jobs.choosing import choice_request
from dflash_core.jobs.drafters import open_other_drafter, why_no_mtp
from dflash_core.limits import MAX_NEW_TOKENS
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.parsing.values import parse_whole_numbers
from dflash_core.store import library
from dflash_core.target.target import Target
from dflash_core.workload.request import DEFAULT_NEW_TOKENS, BenchRequest, Method
from dflash_lens.app import session
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.bench_form import (
    IncompleteError,
    confidence_input,
    engine_input,
    require_ready,
    sampling_input,
)
from dflash_lens.app.widgets.job_form import model_options
from dflash_lens.app.widgets.prompts_input import prompts_input
from dflash_lens.app.widgets.text import caption


def choice_form(target: Target, pair: Pair | None) -> BenchRequest:
    engine = engine_input("choice_engine")
    st.caption(engine.description)
    require_ready(engine, target.checkpoint)
    drafters = _drafters(pair)
    methods = _methods(target, engine)
    prompts = prompts_input(pair, "choice_prompts")
    first, second, third, fourth = st.columns(4)
    count = first.number_input(
        "How many prompts", 1, max(1, len(prompts)), max(1, len(prompts)), **remembered(f"choice_count_{len(prompts)}")
    )
    options: dict[str, Any] = {
        "max_new_tokens": second.number_input(
            "New tokens, at most", 1, MAX_NEW_TOKENS, DEFAULT_NEW_TOKENS, step=16, **remembered("choice_new_tokens")
        )
    }
    why = "Each contender is measured at all of them, and judged at its best."
    drafts = third.text_input(
        "Draft lengths", placeholder="1, 3, 7 and each one's own", help=why, **remembered("choice_draft_lengths")
    )
    options["draft_lengths"] = parse_whole_numbers(drafts, "Draft lengths")
    if engine.is_server:
        loads = fourth.text_input("Requests at once", placeholder="1, or 1, 4, 16", **remembered("choice_loads"))
        options["concurrencies"] = parse_whole_numbers(loads, "Requests at once")
    with st.expander("More options"):
        options |= model_options("choice") | {"sampling": sampling_input()}
        options["min_confidence"] = confidence_input("choice_confidence")
        if engine.is_server:
            cards = st.number_input("Tensor-parallel size", 1, 64, 1, width=200, **remembered("choice_parallel"))
            options["server"] = {"tensor_parallel_size": cards}
    if not prompts or not (drafters or methods):
        raise IncompleteError("Choose something to compare." if prompts else "Give some prompts.")
    own = _configured(drafters[0], target, pair) if drafters else None
    return choice_request(target, own, drafters[1:], methods, engine=engine.name, prompts=prompts[:count], **options)


def _drafters(pair: Pair | None) -> list[str]:
    """Locations, with the chosen drafter first if it takes part."""
    own = [pair.drafter.checkpoint.location] if pair and pair.drafter.kind.has_config else []
    known = [entry.location for entry in library.library() if Kind(entry.kind).is_modelled]
    names = labels(dict.fromkeys([*own, *known]))
    typed = st.multiselect(
        "Drafters",
        names,
        own,
        lambda location: names.get(location, location),
        placeholder="From the library, or type a path or a Hub id",
        help="Of any families. The chosen drafter runs under its applied config, and each other one under its own.",
        accept_new_options=True,
        **remembered(f"choice_drafters_{own}"),
    )
    locations = dict.fromkeys(session.checkpoint_at(text).location for text in typed)
    return sorted(locations, key=lambda location: location not in own)


def _methods(target: Target, engine: BenchmarkEngine) -> list[Method]:
    cause = why_no_mtp(target, engine)
    with st.container(horizontal=True):
        mtp = st.checkbox(
            "The target's MTP head", not cause, disabled=bool(cause), **remembered(f"choice_mtp_{not cause}")
        )
        ngram = st.checkbox("N-gram lookup", True, **remembered("choice_ngram"))
    if cause:
        caption(cause)
    return [Method.MTP] * mtp + [Method.NGRAM] * ngram


def _configured(location: str, target: Target, pair: Pair | None) -> ConfiguredPair:
    if pair and location == pair.drafter.checkpoint.location:
        return ConfiguredPair(pair, session.current_config(pair))
    return open_other_drafter(session.checkpoint_at(location), target, None)
