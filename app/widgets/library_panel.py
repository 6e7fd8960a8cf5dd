"""The library of uploads and remembered paths."""

import streamlit as st

from dflash_core.checkpoint.digest import checkpoint_digest, known_checkpoint_digest
from dflash_core.errors import LensError
from dflash_core.families.kind import Kind
from dflash_core.formatting import format_time, human_bytes, join_truncated
from dflash_core.store import library, uploads
from dflash_core.store.clearing import remove_from_library
from dflash_core.store.library import Entry
from dflash_lens.app import session
from dflash_lens.app.tab import remembered, set_widget, this_tab
from dflash_lens.app.widgets.actions import action_callback, destructive, notice
from dflash_lens.app.widgets.text import progress_bar, showing_errors

PLACE = "library_entry"
COLUMN_WIDTHS = {"Name": 240, "State": 150, "Where": 160, "SHA-256": 80}


def library_panel() -> None:
    entries = {entry.location: entry for entry in library.library()}
    notice(PLACE)
    if not entries:
        return
    st.subheader("Library")
    names = {location: session.label(location) for location in entries}
    rows = [
        {
            "Name": names[location],
            "Kind": Kind(entry.kind).label,
            "State": _state(entry),
            "Size": human_bytes(entry.size_bytes) if entry.size_bytes else "",
            "Added": format_time(entry.created),
            "Where": "uploaded" if entry.is_upload else location,
            "SHA-256": _digest(entry),
            "Note": entry.note,
        }
        for location, entry in entries.items()
    ]
    columns = {name: st.column_config.TextColumn(width=width) for name, width in COLUMN_WIDTHS.items()}
    st.dataframe(rows, hide_index=True, column_config=columns)
    hint = "Choose one to use, rename or remove"
    location = st.selectbox("Library entry", names, None, names.__getitem__, placeholder=hint, **remembered(PLACE))
    if location in entries:
        with showing_errors():
            _actions(entries[location], names[location])


def _is_here(entry: Entry) -> bool:
    """Listing the library must not ask the Hub."""
    return entry.is_upload or entry.location.startswith("/")


def _state(entry: Entry) -> str:
    try:
        if _is_here(entry) and (damage := session.listing_at(entry.location).damage):
            return f"damaged: {damage}"
        upload = uploads.upload_at(entry.location) if entry.is_upload else None
    except LensError as error:
        return f"cannot be read: {error}"
    if upload is None or upload.is_whole:
        return "whole" if _is_here(entry) else ""
    received = sum(map(upload.received_bytes, upload.weights))
    return f"{human_bytes(received)} uploaded; choose the files again to resume" if received else "headers only"


def _digest(entry: Entry) -> str:
    try:
        return (known_checkpoint_digest(session.listing_at(entry.location)) if _is_here(entry) else None) or ""
    except LensError:
        return ""


def _actions(entry: Entry, name: str) -> None:
    location = entry.location
    with st.container(horizontal=True):
        for role in session.ROLES:
            st.button(f"Use as {role}", key=f"{role}_{location}", on_click=session.ask_to_open, args=(role, location))
        hashing = location.startswith("/") and not _digest(entry) and st.button("Compute SHA-256")
        with st.popover("Rename or note"), st.form(f"describe_{location}", border=False):
            st.text_input("Name", entry.name, key=f"name_{location}")
            st.text_input("Note", entry.note, key=f"note_{location}")
            st.form_submit_button("Save", on_click=action_callback(PLACE, lambda: _describe(location)))
        if entry.is_upload:
            texts = ("Delete", f"Delete {name} for good, with its uploaded {_files_of(entry)}?", "Delete for good")
        else:
            texts = ("Forget", f"Remove {name} from the library? Its files are not touched.", "Forget it")
        destructive(*texts, PLACE, lambda: _remove(entry, name), offered_for=location)
    if hashing:
        checkpoint_digest(session.listing_at(location), progress_bar())
        st.rerun()


def _files_of(entry: Entry) -> str:
    try:
        files = uploads.upload_at(entry.location).files
    except LensError:
        return "files, which are gone already"
    return join_truncated([file.name for file in sorted(files, key=lambda file: not file.is_weights)], 20)


def _describe(location: str) -> None:
    library.describe(location, st.session_state[f"name_{location}"], st.session_state[f"note_{location}"])


def _remove(entry: Entry, name: str) -> str:
    tab, done = this_tab(), f"Deleted {name}: {_files_of(entry)}." if entry.is_upload else f"Forgot {name}."
    remove_from_library(entry.location)
    tab.notices[PLACE] = done
    for role in session.ROLES:
        if entry.is_upload and (getattr(tab.selection, role) or "").startswith(entry.location):
            session.choose(role, None)
    set_widget(PLACE, None)
    return done
