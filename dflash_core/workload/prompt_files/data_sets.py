"""One file of a data set on the Hugging Face Hub. A data set's own code is never run."""

import re
from pathlib import Path

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.hf_api import RepoFile

from dflash_core.checkpoint.sources.hub import translating_errors
from dflash_core.checkpoint.sources.hub_id import HubId
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated
from dflash_core.workload.prompt_files.rows import MAX_FILE_BYTES, too_large

DATA_FILE = re.compile(
    r"(?!(.*/)?(\.|dataset_infos?\.json|state\.json)).*\.(parquet|(jsonl?|ndjson|csv|tsv|txt)(\.gz)?)"
)
PREFERRED = ("test", "validation|val|dev", "train")
"""Splits, in the order in which one is taken."""


def fetch_data_file(hub_id: HubId, is_limited: bool) -> tuple[Path, list[str]]:
    """The id's path may name a file, a folder or a split. Returns the file, and a note if there was a choice."""
    with translating_errors(hub_id, "data set"):
        entries = HfApi().list_repo_tree(hub_id.repo, recursive=True, revision=hub_id.revision, repo_type="dataset")
        sizes = {e.path: e.size for e in entries if isinstance(e, RepoFile) and DATA_FILE.fullmatch(e.path)}
    named = [path for path in sizes if not hub_id.path or _mentions(path, re.escape(hub_id.path))]
    if not named:
        has = f"It has {join_truncated(sorted(sizes), 12)}." if sizes else "It has none in a form that is read here."
        raise InputError(f"{hub_id.repo} has no file of prompts{f' in {hub_id.path}' * bool(hub_id.path)}. {has}")
    chosen = hub_id.path if hub_id.path in sizes else min(named, key=_preference)
    if sizes[chosen] > MAX_FILE_BYTES and not is_limited:
        raise too_large(f"{hub_id.repo}:{chosen}")
    with translating_errors(hub_id, "data set"):
        path = Path(hf_hub_download(hub_id.repo, chosen, revision=hub_id.revision, repo_type="dataset"))
    others = join_truncated(sorted(set(named) - {chosen}), 8)
    note = f"Read {chosen}. Name another as {hub_id.repo}:FILE; the data set also holds {others}."
    return path, [note] * bool(others)


def _mentions(path: str, pattern: str) -> bool:
    return bool(re.search(rf"(^|[-_./])({pattern})([-_./]|$)", path))


def _preference(path: str) -> tuple[int, bool, str]:
    split = next((rank for rank, names in enumerate(PREFERRED) if _mentions(path, names)), len(PREFERRED))
    return split, path.endswith(".txt"), path
