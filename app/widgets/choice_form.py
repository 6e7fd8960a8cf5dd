"""The form that says which ways of drafting to set side by side."""

import streamlit as st

from dflash_core.benchmark.request import BenchRequest
from dflash_core.choosing.kind import choice_request
from dflash_core.engines.engine import Engine
from dflash_core.families.kind import Kind
from dflash_core.limits import MAX_CONCURRENCY
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.runs.contender import method_inside
from dflash_core.runs.request import Method
from dflash_core.runs.stored import labels
from dflash_core.store import library
from dflash_core.target.target import Target
from dflash_lens.app import session
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.bench_form import engine_input, require_ready, work_inputs
from dflash_lens.app.widgets.text import IncompleteError, caption


def choice_form(target: Target, pair: Pair | None) -> BenchRequest:
    engine = engine_input("choice_engine")
    st.caption(engine.description)
    require_ready(engine, target.checkpoint)
    drafters = _drafters(pair, target)
    methods = _methods(target, engine)
    values = work_inputs("choice", pair, target, engine, "1, 3, 7 and each one's own", is_benchmark=False)
    if not engine.uses_traces:
        values |= _serving_inputs(engine)
    if not (drafters or methods):
        raise IncompleteError("Choose something to compare.")
    is_chosen = pair and pair.drafter.kind.has_config and pair.drafter.checkpoint.location in drafters
    first_drafter = [ConfiguredPair(pair, session.current_config(pair))] if pair and is_chosen else []
    chosen: list[ConfiguredPair | str] = [*first_drafter, *drafters, *methods]
    return choice_request(target, chosen, **values)


def _serving_inputs(engine: Engine) -> dict[str, float | None]:
    first, second, *_ = st.columns(4)
    why = "The machine's, in any currency. It gives the cost of a million tokens."
    values = {
        "price_per_hour": first.number_input(
            "Price an hour", 0.001, None, None, 0.5, help=why, **remembered("choice_price")
        )
    }
    if not engine.is_server:
        return values
    why = "The requests at once that a fixed draft length is chosen for."
    return values | {
        "usual_load": second.number_input("Usual load", 1, MAX_CONCURRENCY, None, help=why, **remembered("choice_load"))
    }


def _drafters(pair: Pair | None, target: Target) -> list[str]:
    own = [pair.drafter.checkpoint.location] if pair else []
    known = [entry.location for entry in library.library() if Kind(entry.kind).is_modelled or entry.kind == Kind.MTP]
    names = labels(dict.fromkeys([*own, *target.checkpoint.drafters_beside, *known]))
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
    return [session.drafter_location(text) for text in typed]


def _methods(target: Target, engine: Engine) -> list[Method]:
    cause, inside = engine.why_no_mtp(target), method_inside(target)
    label = "The target's MTP head" if inside is Method.MTP else f"The target's own {inside.label} drafter"
    with st.container(horizontal=True):
        mtp = st.checkbox(label, not cause, disabled=bool(cause), **remembered(f"choice_mtp_{not cause}"))
        ngram = st.checkbox("N-gram lookup", True, **remembered("choice_ngram"))
    if cause:
        caption(cause)
    return [method for method, takes_part in ((inside, mtp), (Method.NGRAM, ngram)) if takes_part]
