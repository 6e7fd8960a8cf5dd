"""Each engine's verdict on a config, with the button that asks the engine itself."""

import json

import streamlit as st

from dflash_core.config.config import Config
from dflash_core.engines.asking.ask import ask, known_answer, reads
from dflash_core.engines.registry import SERVERS
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.families.engines import AUTHORS, LLAMACPP, LOADERS
from dflash_core.pair.pair import Pair
from dflash_core.review.answer import Answer
from dflash_core.review.answer_findings import settings_text
from dflash_core.review.markdown import literal
from dflash_core.review.review import UNPROVABLE
from dflash_core.review.verdict import AnsweredBy, State, Verdict
from dflash_core.review.with_answers import Review, review_with_answers
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import pick_one
from dflash_lens.app.widgets.config_review import SEVERITY_STYLES

EVERY_ENGINE = "all"
LAST_ANSWERS = "last_answers"
"""In the session: by engine, what was last asked and what came of it. The store keeps no failure to answer."""


def _asked_about(pair: Pair, config: Config) -> int:
    return hash((config.text, pair.drafter.checkpoint.tensors, json.dumps(pair.target.text_config)))


def review_with_known_answers(pair: Pair, config: Config) -> Review:
    answers: dict[str, Answer] = {}
    for server in SERVERS:
        about, last = st.session_state.get(LAST_ANSWERS, {}).get(server.name, (None, None))
        if answer := known_answer(server, pair, config) or (last if about == _asked_about(pair, config) else None):
            answers[server.name] = answer
    return review_with_answers(pair, config, answers)


def verdict_cards(pair: Pair, config: Config, review: Review) -> str | None:
    """Returns the user's engine, if they have named one. For a GGUF drafter it is llama.cpp until they do."""
    names, is_gguf = {name: engine.label for name, engine in LOADERS.items()}, pair.drafter.checkpoint.is_gguf
    names = dict(sorted(names.items(), key=lambda item: item[0] == AUTHORS)) | {EVERY_ENGINE: "All"}
    engine = pick_one(
        "Your engine",
        names,
        LLAMACPP if is_gguf else EVERY_ENGINE,
        "own_gguf_engine" if is_gguf else "own_engine",
        "The verdict and the findings are then that engine's alone.",
    )
    by_engine = {verdict.engine: verdict for verdict in review.verdicts}
    wanted = [by_engine[name] for name in names if name in by_engine and engine in (name, EVERY_ENGINE)]
    askable = {server.name: server for server in SERVERS if reads(server, pair)}
    for column, verdict in zip(st.columns(len(wanted), border=True), wanted, strict=True):
        with column:
            verdict_card(verdict, review.answers.get(verdict.engine))
            if verdict.engine in askable and verdict.answered_by is AnsweredBy.RULES:
                _ask_button(askable[verdict.engine], pair, config)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.caption(UNPROVABLE, width="stretch")
        link_to("Calibrate", "Calibrate")
    return None if engine == EVERY_ENGINE else engine


def verdict_card(verdict: Verdict, answer: Answer | None) -> None:
    colour, icon = ("gray", "help") if verdict.state is State.UNKNOWN else SEVERITY_STYLES[verdict.severity]
    heading = f"{literal(verdict.label)}, {verdict.source}"
    st.markdown(f":small[{heading}]  \n:{colour}[:material/{icon}: **{literal(verdict.summary)}**]")
    in_effect = f"In effect: {settings_text(answer)}." if answer and answer.layers else None
    for line in filter(None, [verdict.dissent, in_effect]):
        st.caption(literal(line))


def _ask_button(server: ServerEngine, pair: Pair, config: Config) -> None:
    why = "Gives the installed engine's own loader this config, and the tensors' names and shapes. No weight is read."
    if st.button(f"Ask {server.label}", f"ask_{server.name}", why, type="tertiary", icon=":material/help:"):
        with st.spinner(f"Asking {server.label}"):
            answer = ask(server, pair, config)
        st.session_state.setdefault(LAST_ANSWERS, {})[server.name] = (_asked_about(pair, config), answer)
        st.rerun()
