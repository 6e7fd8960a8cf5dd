"""The library of uploads and remembered paths."""

import streamlit as st

from dflash_core.checkpoint.digest import checkpoint_digest, known_checkpoint_digest
from dflash_core.errors import LensError
from dflash_core.pair.kind import Kind
from dflash_core.review.markdown import literal
from dflash_core.store import library, uploads
from dflash_core.store.library import Entry
from dflash_core.units import human_bytes
from dflash_lens.app import session
from dflash_lens.app.widgets.model_picker import open_as
from dflash_lens.app.widgets.text import explained, progress_bar, when

COLUMN_WIDTHS = {"Name": 200, "Where": 240, "SHA-256": 80}


def library_panel() -> None:
    entries = {entry.location: entry for entry in library.library()}
    if not entries:
        return
    st.subheader("Library")
    rows = [
        {
            "Name": entry.name,
            "Kind": Kind(entry.kind).label,
            "Size": human_bytes(entry.size_bytes) if entry.size_bytes else "",
            "Added": when(entry.created),
            "Where": _whereabouts(entry),
            "SHA-256": _digest(entry),
            "Note": entry.note,
        }
        for entry in entries.values()
    ]
    columns = {name: st.column_config.TextColumn(width=width) for name, width in COLUMN_WIDTHS.items()}
    st.dataframe(rows, hide_index=True, column_config=columns)
    labels = {
        location: f"{entry.name} ({when(entry.created)}, {location[-24:]})" for location, entry in entries.items()
    }
    if location := st.selectbox(
        "Library entry", labels, None, labels.__getitem__, placeholder="Choose one to use, rename or remove"
    ):
        with explained():
            _actions(entries[location])


def _whereabouts(entry: Entry) -> str:
    if not entry.is_upload:
        return entry.location
    try:
        upload = uploads.load_upload(entry.location.removeprefix(uploads.SCHEME))
    except LensError:
        return "upload, its files are gone"
    if upload.is_whole:
        return "uploaded"
    received = sum(map(upload.received_bytes, upload.weights))
    return f"{human_bytes(received)} uploaded; choose the files again to resume" if received else "headers only"


def _digest(entry: Entry) -> str:
    """Listing the library must not ask the Hub."""
    try:
        is_here = entry.is_upload or entry.location.startswith("/")
        return (known_checkpoint_digest(session.checkpoint_at(entry.location)) if is_here else None) or ""
    except LensError:
        return ""


def _actions(entry: Entry) -> None:
    with st.container(horizontal=True):
        use = [role for role in session.ROLES if st.button(f"Use as {role}")]
        hashing = entry.location.startswith("/") and not _digest(entry) and st.button("Compute SHA-256")
        with st.popover("Rename or note"), st.form(f"describe_{entry.location}", border=False):
            name, note = st.text_input("Name", entry.name), st.text_input("Note", entry.note)
            describing = st.form_submit_button("Save")
        removing = st.button("Delete" if entry.is_upload else "Forget", icon=":material/delete:")
    if use:
        open_as(use[0], entry.location)
    if hashing:
        checkpoint_digest(session.checkpoint_at(entry.location), progress_bar())
        st.rerun()
    if describing:
        library.describe(entry.location, name, note)
        st.rerun()
    if removing:
        _confirm_removal(entry)


@st.dialog("Are you sure?")
def _confirm_removal(entry: Entry) -> None:
    effect = "Its uploaded files are deleted for good." if entry.is_upload else "Its files are not touched."
    st.markdown(f"Remove **{literal(entry.name)}** from the library? {effect}")
    if st.button("Delete for good" if entry.is_upload else "Forget it", type="primary"):
        with explained():
            library.remove(entry.location)
            for role in session.ROLES:
                if entry.is_upload and getattr(session.selection(), role) == entry.location:
                    session.choose(role, None)
            st.rerun()
