"""Choosing one model of the pair: by path or Hub id, by browsing the server, or by upload."""

from pathlib import Path

import streamlit as st

from dflash_core.checkpoint.files import reading
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.local import subfolders
from dflash_core.checkpoint.reach import require_reach, within_reach
from dflash_core.checkpoint.shards import natural_order
from dflash_core.review.markdown import literal
from dflash_core.settings import allowed_folders
from dflash_core.store import library
from dflash_lens.app import session
from dflash_lens.app.widgets.components import uploader
from dflash_lens.app.widgets.sidebar import ROLE_BADGES
from dflash_lens.app.widgets.text import caption, caution, explained

PLACEHOLDERS = {"drafter": "~/drafters/model.safetensors", "target": "Qwen/Qwen3.6-27B"}
MAX_LISTED = 500


def model_picker(role: str, location: str | None) -> None:
    st.markdown(ROLE_BADGES[role])
    with st.container(), explained():  # Always there, or the tabs would move and hide an upload's progress.
        if location:
            _summary(role, session.checkpoint_at(location))
    pointing, uploading, browsing = st.tabs(["Path or Hub id", "Upload", "Browse the server"], key=f"source_{role}")
    with pointing, st.form(f"point_{role}", border=False):
        text = st.text_input(
            f"{role.capitalize()} path or Hub id",
            value=location or "",
            placeholder=PLACEHOLDERS[role],
            help="A file, folder, shard index or config.json on the server; or owner/name[@revision], or its link.",
            key=f"path_{role}_{location}",
        )
        if st.form_submit_button(f"Open {role}"):
            with explained():
                open_as(role, text)
    with uploading:
        if (changed := uploader(role)) and changed["location"]:
            with explained():
                open_as(role, str(changed["location"]))
    with browsing, explained():
        _browser(role)


def open_as(role: str, text: str) -> None:
    """What cannot be opened leaves the current choice as it was."""
    checkpoint = session.checkpoint_at(text)
    about = session.overview_of(checkpoint)
    if not checkpoint.location.startswith(("example:", "upload:")):
        library.remember(checkpoint.location, checkpoint.name, about.kind, checkpoint.size_bytes)
    st.session_state[f"siblings_{role}"] = checkpoint.siblings
    session.choose(role, checkpoint.location)
    st.rerun()


def _summary(role: str, checkpoint: Checkpoint) -> None:
    about = session.overview_of(checkpoint)
    st.markdown(f"**{literal(checkpoint.name)}**  \n{literal(', '.join([about.headline, *about.traits]))}")
    for warning in about.warnings:
        caution(warning)
    for note in checkpoint.notes:
        caption(note)
    siblings = checkpoint.siblings or st.session_state.get(f"siblings_{role}", ())
    if checkpoint.siblings or checkpoint.location in siblings:
        place = siblings.index(checkpoint.location) if checkpoint.location in siblings else None
        label = f"{len(siblings)} checkpoints were found together"
        if (picked := st.selectbox(label, siblings, place, lambda path: Path(path).name)) not in (
            None,
            checkpoint.location,
        ):
            st.session_state[f"siblings_{role}"] = siblings
            session.choose(role, picked)
            st.rerun()


def _browser(role: str) -> None:
    allowed, key = allowed_folders(), f"browsing_{role}"
    if allowed == []:
        st.caption("This dashboard is shared, and its operator has allowed no folders. Upload, or use the Hub.")
        return
    folder: Path = st.session_state.setdefault(key, allowed[0] if allowed else Path.home())
    require_reach(folder)
    with reading(folder):
        inner = subfolders(folder)[:MAX_LISTED] if folder.is_dir() else []
        names = [p.name for p in folder.glob("*") if p.suffix in (".safetensors", ".json") and within_reach(p)]
    places = {"..": folder.parent} if within_reach(folder.parent) and folder.parent != folder else {}
    places |= {f"{child.name}/": child for child in inner} | {
        str(root): root for root in allowed or () if root != folder
    }
    places |= {name: folder / name for name in sorted(names, key=natural_order)[:MAX_LISTED]}
    st.text(str(folder))
    picked = st.selectbox(
        "Go to a folder, or open a file", places, None, key=f"{key}_{folder}_{st.session_state.get(f'{key}_moves', 0)}"
    )
    if picked:
        st.session_state[f"{key}_moves"] = st.session_state.get(f"{key}_moves", 0) + 1
        if not places[picked].is_dir():
            open_as(role, str(places[picked]))
        st.session_state[key] = places[picked]
        st.rerun()
    if st.button(f"Use this folder as the {role}"):
        open_as(role, str(folder))
