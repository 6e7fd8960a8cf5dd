"""Which way of drafting to ship: the verdict, then the figures behind it."""

import shlex
from typing import cast

import streamlit as st

from dflash_core.benchmark.report import summary_rows
from dflash_core.benchmark.verdict import FIGURES
from dflash_core.choosing.report import category_lengths, standing_rows
from dflash_core.choosing.serving import Serving
from dflash_core.choosing.verdict import ChoiceResults
from dflash_core.formatting import plural
from dflash_core.review.markdown import literal
from dflash_core.store.run_record import Run
from dflash_lens.app.charts import benchmark as charts
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.bench_results import shared_results
from dflash_lens.app.widgets.commands import command_line, explain_placeholders
from dflash_lens.app.widgets.components import chart, chart_grid
from dflash_lens.app.widgets.job_status import log_panel, status_line
from dflash_lens.app.widgets.text import caption, caution, text_table


def choice_panel(run: Run) -> None:
    results = cast(ChoiceResults, shared_results(run))
    status_line(run)
    with st.container():
        for text in results.failure_notes:
            caution(text)
        for choice, verdict in zip(results.choices, results.verdicts, strict=True):
            (st.success if choice.ship else st.info)(literal(verdict), icon=":material/balance:")
    with st.container():
        if results.choices:
            _standings(results)
        elif results.summaries:
            st.caption("So far. A verdict comes only once every contender has answered every prompt.")
            text_table(summary_rows(results.summaries))
    with st.container():
        _serving(Serving(results))
    log_panel(run)


def _serving(serving: Serving) -> None:
    results = serving.results
    if not (serving.command or (serving.by_load and results.request.price_per_hour)):
        return
    st.subheader("What to serve")
    if serving.command:
        st.markdown(literal(serving.recommendation or ""))
        explain_placeholders([command := shlex.join(serving.command)])
        command_line(command, f"chosen_{results.run.id}")
        link_to("Monitor", "Next: watch that server")
    text_table(serving.load_rows)
    text_table(serving.trial_rows)
    chart(
        charts.speed_against_latency([*results.summaries, *(each.summary for each in serving.trial)]),
        "loads",
        results.run.id,
    )


def _standings(results: ChoiceResults) -> None:
    loads = {choice.concurrency: choice for choice in results.choices}
    choice, run = results.choices[0], results.run
    if len(loads) > 1:
        load = st.segmented_control(
            "Requests at once", loads, default=choice.concurrency, required=True, key=f"load_{run.id}"
        )
        choice = loads[load]
    best_settings = [(each.entry.variant.label, each.entry) for each in choice.ranking.places]
    tried = [  # In the order of the standings, so that a contender has one colour in every chart.
        each
        for _, own in best_settings
        for each in results.summaries
        if (each.variant.contender, each.variant.concurrency) == (own.variant.contender, choice.concurrency)
    ]
    by = choice.ranking.by or "acceptance_length"
    title = FIGURES[by].capitalize()
    figures = {
        "judged": charts.with_intervals(best_settings, by, title),
        "drafts": charts.by_draft_length(tried, by, f"{title} by draft length"),
        "position": charts.by_position(best_settings),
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
