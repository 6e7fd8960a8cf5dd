"""The pages, in the order of the work."""

from pathlib import Path

import streamlit as st

PAGES_FOLDER = Path(__file__).parent.parent / "pages"
ICONS = {
    "Models": "folder_open",
    "Tensors": "grid_view",
    "Compare": "compare_arrows",
    "Config": "tune",
    "Calibrate": "straighten",
    "Benchmark": "speed",
    "Runs": "history",
}


def page(title: str) -> st.Page:
    script = PAGES_FOLDER / f"{title.lower()}.py"
    return st.Page(script, title=title, icon=f":material/{ICONS[title]}:", default=title == "Models")


def link_to(title: str, label: str) -> None:
    st.page_link(page(title), label=label, icon=":material/arrow_forward:")


def route(path: str) -> str:
    """The address of one of the server's own routes."""
    return "/" + "/".join(filter(None, [str(st.get_option("server.baseUrlPath")).strip("/"), path]))
