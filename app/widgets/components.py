"""The pieces that need JavaScript of their own."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from dflash_core.spreadsheet import to_csv
from dflash_lens.app.navigation import route
from dflash_lens.app.upload_routes import upload_token


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _component_key(key: str) -> str:
    """Streamlit refuses two underscores in a row there."""
    return key.replace("__", "_-")


def tab_script() -> list[dict[str, Any]]:
    """Every upload that this tab has announced, as `{role, location, id}`."""
    component = st.components.v2.component("dflash_lens_tab", js=_asset("tab.js"))
    with st.sidebar:
        return list(component(key="tab_script", on_arrivals_change=lambda: None).arrivals or [])


def uploader(role: str, chosen: str | None) -> None:
    parts = {kind: _asset(f"uploader.{kind}") for kind in ("html", "css", "js")}
    component = st.components.v2.component("dflash_lens_uploader", html=parts["html"], css=parts["css"], js=parts["js"])
    data = {"role": role, "chosen": chosen, "url": route("api/uploads"), "token": upload_token()}
    component(key=f"upload_{role}", data=data)


def download(
    label: str, make: Callable[[], str], file_name: str, mime: str, primary: bool = False, key: str = ""
) -> None:
    """A download button that makes its file after the click, so the file includes everything typed before it.

    st.download_button gives what an earlier script run made, or nothing if a rerun is under way. `key` tells two
    buttons with one label apart.
    """
    kind: Any = "primary" if primary else "secondary"
    with st.container(gap=None, width="content"):  # A fragment may write only inside itself.
        if st.button(label, icon=":material/download:", type=kind, key=f"download_{label}{key}"):
            text = make().encode(errors="replace").decode()
            component = st.components.v2.component("dflash_lens_save_file", js=_asset("save_file.js"))
            component(data={"id": secrets.token_hex(8), "text": text, "name": file_name, "mime": mime})


def download_csv(
    rows: Callable[[], Sequence[Mapping[str, Any]]], file_name: str, label: str = "Download CSV", key: str = ""
) -> None:
    download(label, lambda: to_csv(rows()), file_name, "text/csv", key=key)


def copy_button(text: str, key: str) -> None:
    """Streamlit's own is switched off, together with its export of tables."""
    parts = {kind: _asset(f"copy_button.{kind}") for kind in ("css", "js")}
    component = st.components.v2.component(
        "dflash_lens_copy", html="<button>Copy</button>", css=parts["css"], js=parts["js"]
    )
    component(key=_component_key(key), data={"text": text}, width="content")


def chart(figure: go.Figure | str, key: str, revision: object = 0) -> None:
    """A chart that keeps the user's zoom while its data changes, until `revision` does. A string is its JSON."""
    spec = figure if isinstance(figure, str) else figure.to_json()
    html = '<div class="live-chart"></div>'
    component = st.components.v2.component(
        "dflash_lens_chart", html=html, js=_asset("live_chart.js"), isolate_styles=False
    )
    component(
        key=_component_key(key), data={"figure": spec, "plotly": route("api/plotly.js"), "revision": str(revision)}
    )


def chart_grid(figures: Mapping[str, go.Figure | str], revision: object = 0) -> None:
    """Charts by key, two to a row."""
    columns = [column for _ in range(0, len(figures), 2) for column in st.columns(2)]
    for column, (key, figure) in zip(columns, figures.items(), strict=False):
        with column:
            chart(figure, key, revision)
