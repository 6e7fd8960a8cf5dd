"""Choosing one model of the pair: by path or Hub id, by browsing the server, or by upload."""

from pathlib import Path

import streamlit as st

from dflash_core.checkpoint.file_names import natural_order
from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import allowed_folders, is_allowed_path, require_allowed_path
from dflash_core.checkpoint.sources.local import subfolders
from dflash_core.review.markdown import literal
from dflash_lens.app import session
from dflash_lens.app.tab import this_tab
from dflash_lens.app.widgets.actions import notice
from dflash_lens.app.widgets.components import uploader
from dflash_lens.app.widgets.sidebar import ROLE_BADGES
from dflash_lens.app.widgets.text import caption, caution, showing_errors

PLACEHOLDERS = {"drafter": "~/drafters/model.safetensors", "target": "Qwen/Qwen3.6-27B"}
MAX_LISTED = 500


def model_picker(role: str, location: str | None) -> None:
    st.markdown(ROLE_BADGES[role])
    with st.container(), showing_errors():  # Always there, or the tabs would move and hide an upload's progress.
        if location:
            _summary(role, session.checkpoint_at(location))
    pointing, uploading, browsing = st.tabs(["Path or Hub id", "Upload", "Browse the server"], key=f"source_{role}")
    with pointing, st.form(f"point_{role}", border=False):
        key = f"path_{role}_{location}"
        st.text_input(
            f"{role.capitalize()} path or Hub id",
            value=location or "",
            placeholder=PLACEHOLDERS[role],
            help="A file of weights, a folder or a config.json on the server; or owner/name, or its link.",
            key=key,
        )
        st.form_submit_button(f"Open {role}", on_click=_open_chosen, args=(role, key))
    with uploading:
        uploader(role, location)
    with browsing, showing_errors():
        _browser(role)
    notice(f"open_{role}")


def _open_chosen(role: str, key: str) -> None:
    session.ask_to_open(role, st.session_state[key] or "")


def _summary(role: str, checkpoint: Checkpoint) -> None:
    about = session.overview_of(checkpoint)
    st.markdown(f"**{literal(checkpoint.name)}**  \n{literal(', '.join([about.headline, *about.traits]))}")
    for warning in about.warnings:
        caution(warning)
    for note in checkpoint.notes:
        caption(note)
    siblings = list(checkpoint.siblings) or session.siblings(role)
    if checkpoint.siblings or checkpoint.location in siblings:
        place = siblings.index(checkpoint.location) if checkpoint.location in siblings else None
        title, key = f"{len(siblings)} checkpoints were found together", f"sibling_{role}_{checkpoint.location}"
        names = {location: session.label(location) for location in siblings}
        st.selectbox(
            title, names, place, names.__getitem__, key=key, on_change=_open_sibling, args=(role, key, siblings)
        )


def _open_sibling(role: str, key: str, siblings: list[str]) -> None:
    this_tab().choices[f"siblings_{role}"] = siblings
    _open_chosen(role, key)


def _browser(role: str) -> None:
    allowed, key = allowed_folders(), f"browsing_{role}"
    if allowed == []:
        st.caption("This dashboard is shared, and its operator has allowed no folders. Upload, or use the Hub.")
        return
    choices = this_tab().choices
    folder = Path(choices.get(key) or (allowed[0] if allowed else Path.home()))
    require_allowed_path(folder)
    with reading(folder):
        inner = subfolders(folder)[:MAX_LISTED] if folder.is_dir() else []
        names = [p.name for p in folder.glob("*") if p.suffix in (*SUFFIXES, ".json") and is_allowed_path(p)]
    places = {"..": folder.parent} if is_allowed_path(folder.parent) and folder.parent != folder else {}
    places |= {f"{child.name}/": child for child in inner} | {
        str(root): root for root in allowed or () if root != folder
    }
    places |= {name: folder / name for name in sorted(names, key=natural_order)[:MAX_LISTED]}
    st.text(str(folder))

    def go() -> None:
        picked, st.session_state[f"{key}_place"] = places.get(st.session_state[f"{key}_place"]), None
        if picked and picked.is_dir():
            choices[key] = str(picked)
        elif picked:
            session.ask_to_open(role, str(picked))

    st.selectbox("Go to a folder, or open a file", places, None, key=f"{key}_place", on_change=go)
    st.button(f"Use this folder as the {role}", on_click=session.ask_to_open, args=(role, str(folder)))
