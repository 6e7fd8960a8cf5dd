"""What one browser tab is looking at. It is mirrored in the URL, so a reload or a shared link loses nothing."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import streamlit as st

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import Row, tensor_rows
from dflash_core.errors import InputError
from dflash_core.pair import saved
from dflash_core.pair.config import Config
from dflash_core.pair.generate import generate_config
from dflash_core.pair.overview import Overview, overview
from dflash_core.pair.pair import Pair, open_model, pair_of
from dflash_core.pair.profile import Profile, target_profile
from dflash_core.pair.saved import Selection
from dflash_core.pair.target import Target
from dflash_core.store import library, uploads
from dflash_lens.app.navigation import link_to
from dflash_lens.app.widgets.text import problem

ROLES = ("drafter", "target")
CACHED_CHECKPOINTS = 32
HUB_REFRESH_S = 3600


def selection() -> Selection:
    if "selection" not in st.session_state:
        st.session_state.selection = _from_url()
    chosen: Selection = st.session_state.selection
    return chosen


def select(chosen: Selection) -> None:
    st.session_state.selection = chosen


def choose(role: str, location: str | None) -> None:
    """An edited config belongs to its pair, so it is left behind. Its link keeps working."""
    current = selection()
    if role == "drafter" and location != current.drafter:
        select(Selection(location, current.target))
    elif role == "target" and location != current.target:
        select(replace(current, target=location, config_id=None))


def _from_url() -> Selection:
    query = st.query_params
    if config_id := query.get("config"):
        try:
            return saved.restore(config_id)[0]
        except InputError as error:
            problem(error)
    return Selection(query.get("drafter"), query.get("target"), query.get("bare") == "1")


def mirror_in_url() -> None:
    """Streamlit clears the query on every change of page."""
    chosen = selection()
    wanted = {"drafter": chosen.drafter, "target": chosen.target, "bare": "1" if chosen.bare else None}
    for key, value in (dict.fromkeys(wanted) if chosen.config_id else wanted).items() | {("config", chosen.config_id)}:
        if value is None:
            st.query_params.pop(key, None)
        elif st.query_params.get(key) != value:
            st.query_params[key] = value


def checkpoint_at(location: str) -> Checkpoint:
    """Read again whenever its files have changed."""
    return _opened(location, _version(location))


@st.cache_resource(max_entries=CACHED_CHECKPOINTS, ttl=HUB_REFRESH_S, show_spinner="Reading headers…")
def _opened(location: str, version: object) -> Checkpoint:
    return open_model(location)


def _version(location: str) -> object:
    if location.startswith(uploads.SCHEME):
        entry = library.find_entry(location)
        return entry.name if entry else None
    with suppress(OSError, ValueError):
        path = Path(location)
        with os.scandir(path if path.is_dir() else path.parent) as entries:
            files = [
                (e.name, e.stat().st_size, e.stat().st_mtime_ns)
                for e in entries
                if e.name.endswith(("json", "tensors"))
            ]
        return (path.stat().st_mtime_ns, path.stat().st_size, sorted(files))
    return None


@lru_cache(CACHED_CHECKPOINTS)
def overview_of(checkpoint: Checkpoint) -> Overview:
    return overview(checkpoint)


@lru_cache(4)
def rows_of(checkpoint: Checkpoint, fold: bool) -> list[Row]:
    return tensor_rows(checkpoint, fold)


@lru_cache(CACHED_CHECKPOINTS)
def profile_of_target(target: Target) -> Profile:
    return target_profile(target)


@lru_cache(CACHED_CHECKPOINTS)
def _paired(drafter: Checkpoint, target: Checkpoint, bare: bool) -> Pair:
    return pair_of(drafter, target, bare=bare)


@lru_cache(CACHED_CHECKPOINTS)
def generated_config(pair: Pair) -> Config:
    return generate_config(pair)


def current_pair() -> Pair | None:
    chosen = selection()
    if not chosen.drafter or not chosen.target:
        return None
    return _paired(checkpoint_at(chosen.drafter), checkpoint_at(chosen.target), chosen.bare)


def require_pair() -> Pair:
    pair = current_pair()
    if pair is None:
        st.info("Choose a drafter and a target first.")
        link_to("Models", "Go to Models")
        st.stop()
    return pair


def current_config(pair: Pair) -> Config:
    config_id = selection().config_id
    return saved.restore(config_id)[1] if config_id else generated_config(pair)


def apply_config(config: Config | None) -> None:
    """None goes back to the generated one."""
    select(saved.save(selection(), config) if config else replace(selection(), config_id=None))
