"""The pages, in the order of the work."""

from pathlib import Path
from typing import NoReturn

import streamlit as st

PAGES_FOLDER = Path(__file__).parent.parent / "pages"
ICONS = {
    "Models": "folder_open",
    "Tensors": "grid_view",
    "Compare": "compare_arrows",
    "Config": "tune",
    "Calibrate": "straighten",
    "Benchmark": "speed",
    "Choose": "balance",
    "Training": "trending_up",
    "Runs": "history",
}


def page(title: str) -> st.Page:
    script = PAGES_FOLDER / f"{title.lower()}.py"
    return st.Page(script, title=title, icon=f":material/{ICONS[title]}:", default=title == "Models")


def link_to(title: str, label: str, **query: str) -> None:
    st.page_link(page(title), label=label, icon=":material/arrow_forward:", query_params=query or None)


def switch_to(title: str) -> NoReturn:
    """Switch pages and keep the query, so that the browser's history gets no address without the pair."""
    st.switch_page(page(title), query_params={name: st.query_params[name] for name in st.query_params if name != "run"})


def run_link(run_id: int) -> str:
    return f"{route('runs')}?run={run_id}"


def route(path: str) -> str:
    """The address of one of the server's own routes."""
    return "/" + "/".join(filter(None, [str(st.get_option("server.baseUrlPath")).strip("/"), path]))
