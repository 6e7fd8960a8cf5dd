"""Showing text that came from users or their files. Streamlit reads most strings as Markdown; these keep them text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import streamlit as st

from dflash_core.checkpoint.files import Progress
from dflash_core.errors import InputError, LensError
from dflash_core.review.markdown import literal


def problem(error: Exception | str) -> None:
    st.error(literal(str(error)), icon=":material/error:")


def caution(text: str) -> None:
    st.warning(literal(text), icon=":material/warning:")


def remark(text: str) -> None:
    st.info(literal(text), icon=":material/info:")


def caption(text: str) -> None:
    st.caption(literal(text))


class IncompleteError(InputError):
    """Nothing is wrong, but something is still to be chosen."""


@contextmanager
def showing_errors() -> Iterator[None]:
    """Show one of our errors where it happened, and go on with the rest of the page."""
    try:
        yield
    except IncompleteError as missing:
        remark(str(missing))
    except LensError as error:
        problem(error)


def text_table(rows: Sequence[Mapping[str, str]], markup: Sequence[str] = ()) -> None:
    """A small table whose cells wrap. Only the `markup` columns are read as Markdown."""
    if rows:
        cells = {name: [row[name] if name in markup else literal(row[name]) for row in rows] for name in rows[0]}
        st.table(cells, border="horizontal", hide_index=True)


def progress_bar() -> Progress:
    place = st.empty()

    def update(stage: str, fraction: float | None) -> None:
        place.progress(fraction or 0.0, literal(stage))

    return update
