"""One file of a data set on the Hugging Face Hub. A data set's own code is never run."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from dflash_core.checkpoint.sources.hub_api import (
    HubUnreachableError,
    cached_snapshot,
    listed_files,
    sizes_below,
    translating_errors,
)
from dflash_core.checkpoint.sources.hub_id import HubId
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.prompts.bounds import MAX_FILE_BYTES, too_large

DATA_FILE = re.compile(
    r"(?!(.*/)?(\.|dataset_infos?\.json|state\.json)).*\.(parquet|(jsonl?|ndjson|csv|tsv|txt)(\.gz)?)"
)
PREFERRED = ("test", "validation|val|dev", "train")
"""Splits, in the order in which one is taken."""


def fetch_data_file(hub_id: HubId, is_limited: bool) -> tuple[Path, list[str]]:
    """The id's path may name a file, a folder or a split. Returns the file, and a note if there was a choice."""
    files, snapshot = _files_of(hub_id)
    sizes = {path: size_bytes for path, size_bytes in files.items() if DATA_FILE.fullmatch(path)}
    named = [path for path in sizes if all(_mentions(path, re.escape(part)) for part in hub_id.path.split("/") if part)]
    if not named:
        has = f"It has {join_truncated(sorted(sizes), 12)}." if sizes else "It has none in a form that is read here."
        raise InputError(f"{hub_id.repo} has no file of prompts{f' in {hub_id.path}' if hub_id.path else ''}. {has}")
    chosen = hub_id.path if hub_id.path in sizes else min(named, key=_preference)
    if sizes[chosen] > MAX_FILE_BYTES and not is_limited:
        raise too_large(f"{hub_id.repo}:{chosen}")
    with translating_errors(hub_id, "data set"):
        download = partial(hf_hub_download, hub_id.repo, chosen, revision=hub_id.revision, repo_type="dataset")
        path = snapshot / chosen if snapshot else Path(download())
    others = join_truncated(sorted(set(named) - {chosen}), 8)
    note = f"Read {chosen}. Name another as {hub_id.repo}:FILE; the data set also holds {others}."
    offline = [f"The Hub cannot be reached, so {chosen} is the copy in its local cache."] if snapshot else []
    return path, [*offline, *([note] if others else [])]


def _files_of(hub_id: HubId) -> tuple[dict[str, int], Path | None]:
    """Sizes by path. With the cache's folder, if the Hub cannot be reached."""
    try:
        with translating_errors(hub_id, "data set"):
            return {each.path: each.size for each in listed_files(replace(hub_id, path=""), "dataset", True)}, None
    except HubUnreachableError:
        if (snapshot := cached_snapshot(hub_id, "dataset")) is None:
            raise
        return sizes_below(snapshot), snapshot


def _mentions(path: str, pattern: str) -> bool:
    return bool(re.search(rf"(^|[-_./])({pattern})([-_./]|$)", path))


def _preference(path: str) -> tuple[int, bool, str]:
    split = next((rank for rank, names in enumerate(PREFERRED) if _mentions(path, names)), len(PREFERRED))
    return split, path.endswith(".txt"), path
