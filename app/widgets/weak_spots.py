"""Where a benchmark's drafts fail, and its text with what the drafter proposed."""

from collections import deque
from functools import partial
from html import escape

import streamlit as st

from dflash_core.benchmark.hard_prompts import hardest_as_training_data, spot_rows, usual_hardest_count
from dflash_core.benchmark.results import Results
from dflash_core.benchmark.weak_spots import GROUPING_TITLES
from dflash_core.runs.records import Record
from dflash_lens.app import session
from dflash_lens.app.charts.benchmark import rejections
from dflash_lens.app.charts.style import DRAFTER, NEUTRAL, TARGET
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.components import chart, download
from dflash_lens.app.widgets.text import caution, remark, showing_errors, text_table

WORST_SHOWN = 5
ANSWER_STYLE = "white-space:pre-wrap;overflow-wrap:anywhere"


SPAN_STYLES = {
    True: f"background:{DRAFTER}33;border-bottom:2px solid {DRAFTER}",
    False: f"color:{TARGET};font-weight:600",
}
PROPOSED_STYLE = f"color:{NEUTRAL};font-size:.85em;margin:0 .15em"


def weak_spots_panel(results: Results) -> None:
    found = results.weak_spots
    if not found or not found.prompts:
        return
    st.subheader("Where drafts fail")
    if found.summary:
        (caution if any(spot.is_slower_than_plain for spot in found.categories) else remark)(found.summary)
    if len(found.categories) > 1:
        text_table(spot_rows(results, found.categories[:WORST_SHOWN], are_prompts=False))
    text_table(spot_rows(results, found.prompts[:WORST_SHOWN], are_prompts=True))
    groupings = {GROUPING_TITLES[name].lower(): groups for name, groups in found.groupings.items()}
    figures = [rejections(groups, f"Rejected, by {name}") for name, groups in groupings.items() if groups]
    for place, (column, figure) in enumerate(zip(st.columns(len(groupings)), figures, strict=False)):
        with column:
            chart(figure, f"rejections_{place}", results.run.id)
    with st.container(horizontal=True, vertical_alignment="bottom"), showing_errors():
        usual, key = usual_hardest_count(results), f"hardest_{results.run.id}"
        count = st.number_input("Hardest prompts", 1, len(results.best_records), usual, key=key, width=160)
        name = f"run-{results.run.id}-hardest.jsonl"
        download("As training data", partial(hardest_as_training_data, results, count), name, "application/jsonl")
        chosen = session.selection()
        if chosen.drafter and (chosen.drafter, chosen.target) == (results.run.drafter, results.run.target):
            link_to("Adapt", "Adapt the drafter to such prompts")


def answer_panel(results: Results) -> None:
    """While it runs, the latest answer. Afterwards, the hardest prompt's."""
    records = {index: record for index, record in results.best_records.items() if record.spans}
    record = results.in_flight or next(reversed(records.values()), None)
    if record is None:
        return
    st.subheader("Generated text")
    if not results.run.is_active:
        worst_first = [spot.prompts[0] for spot in results.weak_spots.prompts] if results.weak_spots else []
        order = [index for index in dict.fromkeys([*worst_first, *records]) if index in records]
        chosen = st.selectbox(
            "Prompt, hardest first", order, 0, lambda index: str(index + 1), key=f"request_{results.run.id}", width=200
        )
        record = records[chosen]
    st.text(results.request.prompts[record.prompt].text[:600])
    if results.engine.is_server:
        st.code(record.text, language=None, wrap_lines=True)
        return
    own = _marked("the target's own tokens", False)
    key = f"{_marked('accepted drafts', True)}, {_proposed('a rejected draft')} and {own}"
    st.html(f'<div class="answer" style="{ANSWER_STYLE}">{_answer(record)}</div><p><small>Key: {key}</small></p>')


def _answer(record: Record) -> str:
    waiting, offset, parts = deque(record.rejections or ()), 0, []
    for text, is_accepted in [*record.spans, ("", False)]:
        while waiting and waiting[0].offset <= offset:
            parts.append(_proposed(waiting.popleft().proposed))
        parts.append(_marked(text, is_accepted) if text else "")
        offset += len(text)
    return "".join(parts)


def _marked(text: str, is_accepted: bool) -> str:
    tag = "u" if is_accepted else "b"
    return f'<{tag} style="text-decoration:none;{SPAN_STYLES[is_accepted]}">{escape(text)}</{tag}>'


def _proposed(text: str) -> str:
    visible = text.replace("\n", "↵") if text.strip() else text.replace("\n", "↵").replace(" ", "·")
    return f'<s style="{PROPOSED_STYLE}">{escape(visible)}</s>'
