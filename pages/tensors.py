"""Either model's tensors, from its headers."""

from dataclasses import asdict
from typing import Any

import streamlit as st

from dflash_core.checkpoint.table import Row
from dflash_core.formatting import human_bytes, plural
from dflash_lens.app import session
from dflash_lens.app.charts.models import parameter_treemap
from dflash_lens.app.charts.style import DRAFTER, TARGET
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import remembered
from dflash_lens.app.widgets.components import chart, download_csv
from dflash_lens.app.widgets.text import caption, caution
from dflash_lens.app.widgets.weights_panel import values_section

MAX_SHOWN_ROWS = 5000


def as_cells(row: Row) -> dict[str, object]:
    return asdict(row) | {"shape": str(list(row.shape))}


st.title("Tensors")
chosen = session.selection()
roles = [role for role in session.ROLES if getattr(chosen, role)]
if not roles:
    session.require_pair()
role = st.segmented_control(
    "Model",
    roles,
    default=roles[0],
    required=True,
    format_func=str.capitalize,
    label_visibility="collapsed",
    **remembered("tensor_side"),
)
checkpoint = session.checkpoint_at(getattr(chosen, role or roles[0]))
about = session.overview_of(checkpoint)
caption(", ".join([f"{checkpoint.name}: {about.kind.label}", *about.traits]))
for warning in about.warnings:
    caution(warning)

figures = {
    "Tensors": f"{len(checkpoint.tensors):,}" if checkpoint.headers else "unknown",
    "Parameters": "unknown" if checkpoint.parameters is None else f"{checkpoint.parameters:,}",
    "Size of the weights": human_bytes(checkpoint.size_bytes) if checkpoint.headers else "unknown",
}
for column, (name, value) in zip(st.columns(3), figures.items(), strict=True):
    column.metric(name, value, border=True)

if not checkpoint.tensors:
    st.info("There are no tensors to list. Point at the folder that holds the weights to see them.")
else:
    chart(
        parameter_treemap(session.rows_of(checkpoint, fold=True), TARGET if role == "target" else DRAFTER),
        "treemap",
        role,
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = "q_proj, layers.3., vision, BF16, 5120x17408…"
        why = "Words match names, parts and dtypes, with * for anything. 128, 5120x128 and [5120, 128] match shapes."
        search = st.text_input("Search", placeholder=hint, help=why, live=True, **remembered("tensor_search"))
        why = "Tensors that differ only in a layer or expert number share a row."
        fold = st.toggle("Fold repeated layers", True, help=why, **remembered("fold"))
        rows = session.rows_of(checkpoint, fold, search)
        download_csv(lambda: [as_cells(row) for row in rows], f"{role}-tensors.csv")
    number = st.column_config.NumberColumn
    longest = max((len(row.name) for row in rows[:MAX_SHOWN_ROWS]), default=0)
    columns: dict[str, Any] = {
        "name": st.column_config.TextColumn("Name", width=min(400, 30 + 7 * longest)),
        "shape": st.column_config.TextColumn("Shape", width=120),
        "dtype": "Dtype",
        "bits": number("Bits a weight", format="%.3g"),
        "count": number("Count"),
        "parameters": number("Parameters", format="localized", width=115),
        "size_bytes": number("Bytes", format="localized", width=115),
        "layers": st.column_config.TextColumn("Layers", width=130),
        "part": "Part",
        **({"unpacked": "Unpacked"} if any(row.unpacked for row in rows) else {}),
    }
    if rows:
        st.dataframe(
            [as_cells(row) for row in rows[:MAX_SHOWN_ROWS]],
            hide_index=True,
            column_order=list(columns),
            column_config=columns,
        )
    cut = f" The first {MAX_SHOWN_ROWS:,} are shown; the CSV has them all." if len(rows) > MAX_SHOWN_ROWS else ""
    st.caption(f"{plural(len(rows), 'row')}, holding {plural(sum(row.count for row in rows), 'tensor')}.{cut}")

if about.unmodelled:
    with st.expander(f"{plural(len(about.unmodelled), 'tensor')} that DFlash Lens does not model"):
        st.code("\n".join(about.unmodelled[:MAX_SHOWN_ROWS]), language=None)
if metadata := checkpoint.metadata:
    with st.expander("Metadata in the headers", expanded=checkpoint.is_gguf):
        st.code(
            "\n".join(f"{key}: {value}" for key, value in metadata.items())[:100_000], language=None, wrap_lines=True
        )
if checkpoint.tensors:
    st.subheader("Values")
    values_section(checkpoint)
link_to("Compare", "Next: compare the drafter with its target")
