"""An adaptation on one screen: its verdict, its curves, and what to do next."""

import streamlit as st

from dflash_core.adapting.results import AdaptRun
from dflash_core.adapting.verdict import Outcome
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_lens.app.charts.adapting import adapting_charts
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, caution, remark


def adapt_panel(run: Run, key: str = "") -> None:
    stored = AdaptRun(run)
    facts, found = stored.facts, stored.facts.adaptation
    status_line(run)
    with st.container():
        if found:
            outcome, cost, export = stored.verdict
            if found.outcome is Outcome.BETTER:
                st.success(literal(outcome), icon=":material/check_circle:")
            else:
                caution(outcome)
            (caution if found.others and found.others.outcome is Outcome.WORSE else remark)(cost)
            st.markdown(literal(export))
        elif stored.verdict:
            remark(" ".join(stored.verdict))
    with st.container():
        figures = adapting_charts(stored.points, facts.saved_step)
        chart_grid({f"adapting_{name}{key}": figure for name, figure in figures.items()}, run.id)
        caption(f"{run.title}. {stored.conditions}")
    with st.container():
        explain_placeholders(facts.commands)
        for place, command in enumerate(facts.commands):
            command_line(command, f"adapted_{place}{key}")
    log_panel(run)
