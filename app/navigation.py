"""The pages, grouped by the user's job."""

from pathlib import Path
from typing import NoReturn

import streamlit as st

PAGES_FOLDER = Path(__file__).parent.parent / "pages"
GROUPS = {
    "Start": {"Models": "folder_open", "Checkup": "stethoscope"},
    "Get the config right": {
        "Tensors": "grid_view",
        "Compare": "compare_arrows",
        "Config": "tune",
        "Calibrate": "straighten",
    },
    "Serve it well": {"Benchmark": "speed", "Choose": "balance", "Monitor": "monitor_heart"},
    "Train a better one": {"Adapt": "model_training", "Training": "trending_up"},
    "Results": {"Runs": "history"},
}
"""Each page's icon, by the user's job."""
ICONS = {title: icon for icons in GROUPS.values() for title, icon in icons.items()}
TITLES = list(dict.fromkeys([*ICONS, *sorted(script.stem.title() for script in PAGES_FOLDER.glob("[!_]*.py"))]))
"""Every script in the folder is a page. Those in no group come last."""


def grouped_pages() -> dict[str, list[st.Page]]:
    groups = {name: list(icons) for name, icons in GROUPS.items()} | {"More": TITLES[len(ICONS) :]}
    return {name: list(map(page, titles)) for name, titles in groups.items() if titles}


def page(title: str) -> st.Page:
    script = PAGES_FOLDER / f"{title.lower()}.py"
    return st.Page(script, title=title, icon=f":material/{ICONS.get(title, 'science')}:", default=title == "Models")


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
