"""The two pieces that need JavaScript of their own."""

from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from dflash_lens.app.navigation import route
from dflash_lens.app.upload_routes import upload_token


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def uploader(role: str) -> dict[str, Any] | None:
    """Returns `{location}` once when an upload's headers are in, and again, with None, when its weights are."""
    parts = {kind: _asset(f"uploader.{kind}") for kind in ("html", "css", "js")}
    component = st.components.v2.component("dflash_lens_uploader", html=parts["html"], css=parts["css"], js=parts["js"])
    data = {"role": role, "url": route("api/uploads"), "token": upload_token()}
    changed: dict[str, Any] | None = component(key=f"upload_{role}", data=data, on_changed_change=lambda: None).changed
    return changed


def chart(figure: go.Figure | str, key: str, revision: object = 0) -> None:
    """A chart that keeps the user's zoom while its data changes, until `revision` does. A string is its JSON."""
    spec = figure if isinstance(figure, str) else figure.to_json()
    html = '<div class="live-chart"></div>'
    component = st.components.v2.component(
        "dflash_lens_chart", html=html, js=_asset("live_chart.js"), isolate_styles=False
    )
    component(key=key, data={"figure": spec, "plotly": route("api/plotly.js"), "revision": str(revision)})
