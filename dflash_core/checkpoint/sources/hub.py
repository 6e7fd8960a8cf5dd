"""Checkpoints on the Hugging Face Hub. Only headers and small files move until a job needs the weights."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import (
    RepoFile,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff, tqdm  # type: ignore[attr-defined]

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.file_names import entry_points, gguf_entry_points, is_gguf_name
from dflash_core.checkpoint.files import Files, LocalFiles, Progress
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.gguf_roles import drafters_among, has_quantisation, in_same_role, likeliest_first
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_api import (
    HubUnreachableError,
    NoSuchPathError,
    cached_snapshot,
    listed_files,
    patience,
    sizes_below,
    translating_errors,
)
from dflash_core.checkpoint.sources.hub_id import HubId
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, join_truncated

FilesIn = Callable[[PurePosixPath], Files]
"""The files of one folder of a repository."""


class HubFiles(Files):
    """One folder of a repository, at one commit: a push meanwhile cannot mix old files with new ones."""

    def __init__(self, hub_id: HubId, folder: PurePosixPath) -> None:
        self.hub_id, self.folder, self.revision = hub_id, folder, hub_id.revision
        with translating_errors(hub_id):
            self._entries = self._listing()
            if self._entries:
                self.revision = (
                    get_hf_file_metadata(self._url(min(self._entries)), retry_on_errors=True).commit_hash
                    or self.revision
                )
                self._entries = self._listing()
        self._sizes = {name: entry.size for name, entry in self._entries.items()}

    def _listing(self) -> dict[str, RepoFile]:
        inside = str(self.folder) if self.folder.parts else ""
        entries = listed_files(HubId(self.hub_id.repo, self.revision, inside))
        return {PurePosixPath(entry.path).name: entry for entry in entries}

    def _url(self, name: str) -> str:
        return hf_hub_url(self.hub_id.repo, str(self.folder / name), revision=self.revision)

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def stated_digest(self, name: str) -> str | None:
        large_file = self._entries[name].lfs
        return large_file.sha256 if large_file else None

    def read(self, name: str, start: int, length: int) -> bytes:
        if not length:
            return b""
        url = self._url(name)
        headers = {**build_hf_headers(), "Range": f"bytes={start}-{start + length - 1}"}
        with (
            translating_errors(self.hub_id),
            http_stream_backoff("GET", url, headers=headers, follow_redirects=True, **patience()) as response,
        ):
            hf_raise_for_status(response)
            skip = 0 if response.status_code == 206 else start  # A mirror may ignore the range.
            data = bytearray()
            for piece in response.iter_bytes():
                data += piece
                if len(data) >= skip + length:
                    break
        return bytes(data[skip : skip + length])

    def unavailable(self, names: list[str]) -> str | None:
        return None

    def fetch(self, names: list[str], progress: Progress) -> Path:
        total, finished, shown = sum(self._sizes[name] for name in names), 0, 0
        label = f"Downloading {self.hub_id.repo} ({human_bytes(total)})"

        class Bar(tqdm):
            """A progress bar.

            One file may have several: Xet has one each for transfer and writing, and a retry adds one.
            """

            def __init__(self, *args: Any, **options: Any) -> None:
                self.received = options.get("initial", 0)
                super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                nonlocal shown
                self.received += n or 0
                shown = max(shown, finished + min(self.received, size))
                progress(label, shown / max(1, total))

        for name in names:
            size = self._sizes[name]
            with translating_errors(self.hub_id):
                path = hf_hub_download(
                    self.hub_id.repo, str(self.folder / name), revision=self.revision, tqdm_class=Bar
                )
            finished += size
        self._remember_branch(Path(path).parents[len(self.folder.parts)])
        return Path(path).parent

    def _remember_branch(self, snapshot: Path) -> None:
        """The cache finds a model offline by its branch, which a download by commit does not record."""
        branch = self.hub_id.revision or "main"
        if branch != snapshot.name and ".." not in branch:
            with suppress(OSError):  # A cache may be read-only.
                (ref := snapshot.parent.with_name("refs") / branch.lstrip("/")).parent.mkdir(
                    parents=True, exist_ok=True
                )
                if not ref.is_file() or ref.read_text() != snapshot.name:
                    ref.write_text(snapshot.name)


def open_hub(hub_id: HubId) -> Checkpoint:
    try:
        return _open(hub_id, partial(HubFiles, hub_id), partial(_all_paths, hub_id))
    except HubUnreachableError as unreachable:
        if (snapshot := cached_snapshot(hub_id)) is None:
            raise
        try:
            cached = _open(hub_id, partial(_cached_files, snapshot), partial(sizes_below, snapshot))
        except InputError as error:
            raise HubUnreachableError(f"{unreachable} Its copy in the local cache does not do: {error}") from None
        return replace(
            cached, notes=("The Hub cannot be reached, so this is the copy in its local cache.", *cached.notes)
        )


def _all_paths(hub_id: HubId) -> list[str]:
    with translating_errors(hub_id):
        return [entry.path for entry in listed_files(replace(hub_id, path=""), recursive=True)]


def _cached_files(snapshot: Path, folder: PurePosixPath) -> Files:
    if not (snapshot / folder).is_dir():
        raise NoSuchPathError(f"It has no folder named {folder}.")
    return LocalFiles(snapshot / folder)


def _open(hub_id: HubId, files_in: FilesIn, all_paths: Callable[[], Iterable[str]]) -> Checkpoint:
    path = PurePosixPath(hub_id.path)
    entry = path.name if path.suffix in (*SUFFIXES, ".json") else None
    folder = path.parent if entry else path
    try:
        files = files_in(folder)
    except NoSuchPathError:
        if entry or not (chosen := _open_quantisation(hub_id, files_in, all_paths)):
            raise
        return chosen
    if entry and entry not in files.sizes:
        raise InputError(f"{hub_id.repo} has no file named {path}.")
    has_only_ggufs = all(map(is_gguf_name, entries := entry_points(files.sizes)))
    names_ggufs = not entry and has_only_ggufs and (entries or not hub_id.path)
    if names_ggufs and (chosen := _open_quantisation(hub_id, files_in, all_paths)):
        return chosen
    checkpoint = assemble(files, str(hub_id), str(hub_id), entry)

    def located(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(str(replace(hub_id, path=str(folder / name.rpartition("/")[2]))) for name in names)

    drafters = drafters_among(gguf_entry_points(files.sizes), entry) if entry and checkpoint.is_gguf else []
    return replace(checkpoint, siblings=located(checkpoint.siblings), drafters_beside=located(drafters))


def _open_quantisation(hub_id: HubId, files_in: FilesIn, all_paths: Callable[[], Iterable[str]]) -> Checkpoint | None:
    """One of a repository's GGUFs, in any folder, with the others of its role as its siblings. None if it has none.

    The id's path may be a quantisation's name, as in llama.cpp's `owner/name:Q4_K_M`, or a folder.
    """
    if not (paths := gguf_entry_points(all_paths())):
        return None
    fitting = [path for path in paths if not hub_id.path or has_quantisation(path, hub_id.path)]
    if not fitting:
        raise InputError(
            f"{hub_id.repo} has no folder or quantisation {hub_id.path}. It has {join_truncated(paths, 30)}."
        )

    def located(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(str(replace(hub_id, path=name)) for name in names)

    chosen = likeliest_first(fitting, hub_id.path)[0]
    checkpoint = _open(replace(hub_id, path=chosen), files_in, all_paths)
    if len(paths) == 1:
        return checkpoint
    alike, others = in_same_role(paths, chosen), join_truncated([path for path in paths if path != chosen], 30)
    return replace(
        checkpoint,
        notes=(f"Opened {chosen}. Name another as {hub_id.repo}:FILE; the repository also holds {others}.",),
        siblings=located(alike) if len(alike) > 1 else (),
        drafters_beside=located(drafters_among(paths, chosen, hub_id.path)),
    )
