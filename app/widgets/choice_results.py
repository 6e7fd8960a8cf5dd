"""Which way of drafting to ship: the verdict, then the figures behind it."""

import streamlit as st

from dflash_core.formatting import plural
from dflash_core.jobs.choosing import category_lengths, standing_rows
from dflash_core.jobs.report import summary_rows
from dflash_core.jobs.results import Results
from dflash_core.measure.sweep import FIGURES
from dflash_core.review.markdown import literal
from dflash_core.store.runs import Run
from dflash_lens.app.charts import benchmark as charts
from dflash_lens.app.widgets.bench_results import shared_results
from dflash_lens.app.widgets.components import chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, caution, text_table


def choice_panel(run: Run) -> None:
    results = shared_results(run)
    status_line(run)
    with st.container():
        for text in results.failure_notes:
            caution(text)
        for choice in results.choices:
            (st.success if choice.ship else st.info)(literal(choice.verdict), icon=":material/balance:")
    with st.container():
        if results.choices:
            _standings(results)
        elif results.summaries:
            st.caption("So far. A verdict comes only once every contender has answered every prompt.")
            text_table(summary_rows(results.summaries))
    log_panel(run)


def _standings(results: Results) -> None:
    loads = {choice.concurrency: choice for choice in results.choices}
    choice, run = results.choices[0], results.run
    if len(loads) > 1:
        load = st.segmented_control(
            "Requests at once", loads, default=choice.concurrency, required=True, key=f"load_{run.id}"
        )
        choice = loads[load]
    judged = [(each.summary.variant.label, each.summary) for each in choice.standings]
    tried = [  # In the order of the standings, so that a contender has one colour in every chart.
        each
        for _, own in judged
        for each in results.summaries
        if (each.variant.contender, each.variant.concurrency) == (own.variant.contender, choice.concurrency)
    ]
    title = FIGURES[choice.by].capitalize()
    figures = {
        "judged": charts.with_intervals(judged, choice.by, title),
        "drafts": charts.by_draft_length(tried, choice.by, f"{title} by draft length"),
        "position": charts.by_position(judged),
        "category": charts.by_category(category_lengths(results, choice)),
    }
    chart_grid(
        {f"choice_{key}": figure for key, figure in figures.items() if figure.data}, (run.id, choice.concurrency)
    )
    text_table(standing_rows(choice))
    where = ", ".join(filter(None, (results.facts.engine_version, results.facts.dtype, results.facts.hardware)))
    caption(
        f"{run.title}, {plural(len(results.request.prompts), 'prompt')}. ± is a 95% interval over prompts, and a "
        f"lead is paired by prompt. {where}"
    )
