"""Showing text that came from users or their files. Streamlit reads most strings as Markdown; these keep them text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import streamlit as st

from dflash_core.checkpoint.files import Progress
from dflash_core.errors import LensError
from dflash_core.review.markdown import literal
from dflash_core.spreadsheet import to_csv


def problem(error: Exception | str) -> None:
    st.error(literal(str(error)), icon=":material/error:")


def caution(text: str) -> None:
    st.warning(literal(text), icon=":material/warning:")


def remark(text: str) -> None:
    st.info(literal(text), icon=":material/info:")


def caption(text: str) -> None:
    st.caption(literal(text))


@contextmanager
def explained() -> Iterator[None]:
    """Show one of our errors where it happened, and go on with the rest of the page."""
    try:
        yield
    except LensError as error:
        problem(error)


def text_table(rows: Sequence[Mapping[str, str]], markup: Sequence[str] = ()) -> None:
    """A small table whose cells wrap. Only the `markup` columns are read as Markdown."""
    if rows:
        cells = {name: [row[name] if name in markup else literal(row[name]) for row in rows] for name in rows[0]}
        st.table(cells, border="horizontal", hide_index=True)


def download(label: str, text: str | Callable[[], str], file_name: str, mime: str, primary: bool = False) -> None:
    """Give a function for a file that is slow to make: it is called on the click."""
    kind: Any = "primary" if primary else "secondary"
    st.download_button(label, text, file_name, mime, on_click="ignore", icon=":material/download:", type=kind)


def download_csv(rows: Callable[[], Sequence[Mapping[str, Any]]], file_name: str, label: str = "Download CSV") -> None:
    """The mark at its start tells Excel that it is UTF-8."""
    download(label, lambda: "\ufeff" + to_csv(rows()), file_name, "text/csv")


def progress_bar() -> Progress:
    place = st.empty()

    def update(stage: str, fraction: float | None) -> None:
        place.progress(fraction or 0.0, literal(stage))

    return update


def when(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M")
