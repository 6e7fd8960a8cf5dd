"""The pair and the config that a browser tab is looking at, opened once and shared between its pages."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import streamlit as st

from dflash_core.calibration.results import with_measured_pair
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.checkpoint.table import tensor_rows
from dflash_core.config import saved
from dflash_core.config.config import Config
from dflash_core.config.saved import Selection
from dflash_core.describe.overview import overview
from dflash_core.describe.profile import target_profile
from dflash_core.errors import InputError, LensError
from dflash_core.families.reading import require_drafters_config
from dflash_core.pair.generate import checked_config, generate_config
from dflash_core.pair.pair import Pair, open_as_drafter, open_model, pair_of
from dflash_core.runs.stored import labels
from dflash_core.store import library, uploads
from dflash_core.store.file_stamp import file_stamp
from dflash_core.target.target import Target, read_target
from dflash_lens.app.navigation import link_to
from dflash_lens.app.tab import TOP, this_tab

ROLES = ("drafter", "target")
CACHED_CHECKPOINTS = 32
CACHED_LISTINGS = 1024  # The library reads all of its own.
HUB_REFRESH_S = 3600
LEFT_BEHIND = "left_behind"
"""Among a tab's choices, the id of the applied config that the last change of pair set aside."""

_cached = lru_cache(CACHED_CHECKPOINTS)
overview_of, profile_of_target, generated_config = _cached(overview), _cached(target_profile), _cached(generate_config)
rows_of, _paired, _as_target = lru_cache(4)(tensor_rows), _cached(pair_of), _cached(read_target)


def selection() -> Selection:
    return this_tab().selection


def select(pair: Selection) -> None:
    """Choose a pair.

    An applied config stays with the pair that it was made for, and returns when that is chosen again.
    """
    tab = this_tab()
    before = tab.selection
    if _config_key(pair) == _config_key(before):
        return
    tab.choices[_config_key(before)] = before.config_id
    tab.selection = replace(pair, config_id=tab.choices.get(_config_key(pair)))
    tab.choices[LEFT_BEHIND] = before.config_id or tab.choices.get(LEFT_BEHIND)


def _config_key(pair: Selection) -> str:
    return f"config_{pair.drafter}_{pair.target}_{pair.bare}"


def choose(role: str, location: str | None) -> None:
    current = selection()
    if role == "target":
        select(replace(current, target=location))
    elif location != current.drafter:
        select(Selection(location, current.target))


def ask_to_open(role: str, text: str) -> None:
    """Note what to open; `catch_up` then opens it. In a callback, a change of page could interrupt the opening."""
    this_tab().opening[role] = text


def catch_up(arrivals: list[dict[str, Any]]) -> None:
    """Before any page: open what was asked for or uploaded since the last run, and bring the labels up to date."""
    tab = this_tab()
    ids, last = [arrival["id"] for arrival in arrivals], tab.choices.get("last_arrival")
    for arrival in arrivals[ids.index(last) + 1 if last in ids else 0 :]:
        tab.choices["last_arrival"] = arrival["id"]
        if arrival["location"] and arrival["role"] in ROLES:
            tab.opening[arrival["role"]] = str(arrival["location"])
    for role, text in list(tab.opening.items()):
        place = f"open_{role}" if tab.page == "Models" else TOP
        tab.notices.pop(place, None)
        try:
            _open_as(role, text)
        except LensError as error:
            tab.notices[place] = error
        del tab.opening[role]
    drafter, target = (location and _current(location) for location in (tab.selection.drafter, tab.selection.target))
    tab.selection = replace(tab.selection, drafter=drafter, target=target)
    tab.labels = labels(filter(None, [drafter, target, *siblings("drafter"), *siblings("target")]))


def _current(location: str) -> str:
    """If this upload was merged into an identical one, that one's location."""
    with suppress(InputError):
        if location.startswith(uploads.SCHEME) and "/" not in location:
            return uploads.upload_at(location).location
    return location


def _open_as(role: str, text: str) -> None:
    """What cannot be opened leaves the current choice as it was."""
    checkpoint = open_as_drafter(text, listing_at) if role == "drafter" else listing_at(text)
    if not checkpoint.headers and role == "drafter":
        require_drafters_config(checkpoint)
    elif not checkpoint.headers and not overview_of(checkpoint).kind.is_drafter:
        read_target(checkpoint)
    add_to_library(text if checkpoint is listing_at(text) else checkpoint.location)
    if checkpoint.siblings or checkpoint.location not in siblings(role):
        this_tab().choices[f"siblings_{role}"] = list(checkpoint.siblings)
    choose(role, checkpoint.location)


def add_to_library(text: str) -> bool:
    """Return True if it was not in the library before."""
    checkpoint = listing_at(text)
    if checkpoint.location.startswith(("example:", uploads.SCHEME)):
        return False
    is_new = library.find_entry(checkpoint.location) is None
    library.remember(checkpoint.location, checkpoint.name, overview_of(checkpoint).kind, checkpoint.size_bytes)
    return is_new


def siblings(role: str) -> list[str]:
    """The checkpoints that were found together with the one that was opened."""
    return list(this_tab().choices.get(f"siblings_{role}", []))


def label(location: str) -> str:
    return this_tab().labels.get(location) or labels([location])[location]


def checkpoint_at(location: str) -> Checkpoint:
    """The checkpoint, with its label as its name."""
    checkpoint = listing_at(location)
    name = label(checkpoint.location)
    return checkpoint if name == checkpoint.name else _renamed(checkpoint, name)


def drafter_location(text: str) -> str:
    return open_as_drafter(text, listing_at).location


def listing_at(location: str) -> Checkpoint:
    """The checkpoint, from a cache that is refreshed when its files change."""
    return _opened(location, _version(location))


@lru_cache(CACHED_CHECKPOINTS)
def _renamed(checkpoint: Checkpoint, name: str) -> Checkpoint:
    return replace(checkpoint, name=name)


@st.cache_resource(max_entries=CACHED_LISTINGS, ttl=HUB_REFRESH_S, show_spinner="Reading headers…")
def _opened(location: str, version: object) -> Checkpoint:
    return open_model(location)


def _version(location: str) -> object:
    if location.startswith(uploads.SCHEME):
        upload = uploads.upload_at(location)  # It refuses one that was deleted.
        return upload.id, len(upload.files)
    with suppress(OSError, ValueError, InputError):
        path = pasted_path(location)
        with os.scandir(path if path.is_dir() else path.parent) as entries:
            files = [
                (e.name, file_stamp(Path(e)))
                for e in entries
                if e.name.endswith(("json", *SUFFIXES)) or (path.is_dir() and e.is_dir())
            ]
        return file_stamp(path), sorted(files)
    return None


def current_pair() -> Pair | None:
    chosen = selection()
    if not chosen.drafter or not chosen.target:
        return None
    return _paired(checkpoint_at(chosen.drafter), checkpoint_at(chosen.target), bare=chosen.bare)


def require_pair() -> Pair:
    pair = current_pair()
    if pair is None:
        st.info("Choose a drafter and a target first.")
        link_to("Models", "Go to Models")
        st.stop()
    return pair


def require_target() -> Target:
    if not (location := selection().target):
        st.info("Choose a target first.")
        link_to("Models", "Go to Models")
        st.stop()
    return _as_target(checkpoint_at(location))


def current_config(pair: Pair) -> Config:
    config_id = selection().config_id
    if not config_id:
        return generated_config(pair)
    return checked_config(pair, with_measured_pair(saved.restore(config_id)[1], pair))


def apply_config(config: Config | None) -> None:
    """Apply a config, or with None return to the generated one."""
    tab = this_tab()
    tab.selection = saved.save(tab.selection, config) if config else replace(tab.selection, config_id=None)
    tab.choices[LEFT_BEHIND] = None
