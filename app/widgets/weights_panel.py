"""A checkpoint's values: the button that reads them, and what they show."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import streamlit as st

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.finding import ERROR, NOTE, WARNING, errors
from dflash_core.formatting import human_bytes
from dflash_core.jobs.launch import start_job
from dflash_core.store.run_record import Run, Status
from dflash_core.weights.kind import WEIGHTS, cached_run, have_files_changed
from dflash_core.weights.report import WeightsReport
from dflash_core.weights.request import weights_request
from dflash_lens.app import session
from dflash_lens.app.charts.weights import FIGURES, heat_map
from dflash_lens.app.tab import pick_one
from dflash_lens.app.widgets.actions import action_callback, notice
from dflash_lens.app.widgets.components import chart, download_csv
from dflash_lens.app.widgets.job_status import live_panel, status_line
from dflash_lens.app.widgets.text import caption, caution, problem, remark

MAX_SHOWN_ROWS = 5000


def values_section(checkpoint: Checkpoint, against: Checkpoint | None = None, layers: Sequence[int] = ()) -> None:
    if cause := next(filter(None, (each.why_unrunnable for each in (checkpoint, against) if each)), None):
        caption(f"No values can be read. {cause}")
        return
    request = weights_request(checkpoint, against, layers)
    run, place = cached_run(request, session.listing_at), f"values_{bool(against)}_{bool(layers)}"
    if not run or not (run.is_active or run.status is Status.FINISHED):

        def start() -> None:
            if not ((started := cached_run(request)) and started.is_active):  # As after a double click.
                start_job(WEIGHTS, request)

        size = "" if layers else f" ({human_bytes(checkpoint.size_bytes)})"
        is_remote = any(each and not each.files.local_folder for each in (checkpoint, against))
        download = " A model on the Hub is downloaded." if is_remote else ""
        with st.container(horizontal=True, vertical_alignment="center"):
            label = "Compare the values" if against else "Read the values"
            st.button(label, place, icon=":material/monitor_heart:", on_click=action_callback(place, start))
            st.caption(f"So far only headers were read. This reads the weights{size}, in the background.{download}")
        notice(place)
    if run:
        live_panel(run, partial(weights_panel, key=place))


def weights_panel(run: Run, key: str = "") -> None:
    status_line(run)
    if not run.is_active and have_files_changed(run, session.listing_at):
        caution(f"The files that {run.title} read may have changed since. Its figures are for what was there then.")
    if (report := _report(run.id, run.created, run.status)) is None:
        return
    (problem if errors(report.findings) else remark)(report.verdict)
    for finding in report.findings:
        {ERROR: problem, WARNING: caution, NOTE: caption}[finding.severity](f"{finding.message} {finding.consequence}")
    is_compared = report.is_duplicate is not None
    names = {name: title for name, title in FIGURES.items() if is_compared or name != "relative_change"}
    name = pick_one("Colour by", names, "relative_change" if is_compared else "rms", f"colour_{key}")
    chart(heat_map(report.tensors, name), f"heat_map_{key}", (run.id, name))
    number = partial(st.column_config.NumberColumn, format="%.4g")
    columns: dict[str, Any] = {
        "name": "Tensor",
        **({"relative_change": number("Relative change"), "is_unchanged": "Did not move"} if is_compared else {}),
        "non_finite": "Non-finite",
        "rms": number("RMS"),
        "min": number("Min"),
        "max": number("Max"),
        "zero_share": st.column_config.NumberColumn("Zeros", format="percent"),
        "histogram": st.column_config.BarChartColumn("Histogram, min to max"),
    }
    rows = [row.as_json() for row in report.tensors[:MAX_SHOWN_ROWS]]
    st.dataframe(rows, hide_index=True, column_order=list(columns), column_config=columns, placeholder="–")
    if len(report.tensors) > MAX_SHOWN_ROWS:
        st.caption(f"The first {MAX_SHOWN_ROWS:,} are shown; the CSV has them all.")
    download_csv(
        lambda: [row.as_json() for row in report.tensors], f"run-{run.id}-values.csv", f"Values of run {run.id}", key
    )


@lru_cache(4)
def _report(run_id: int, _created: float, _status: Status) -> WeightsReport | None:
    return WEIGHTS.result(run_id).report
