"""Checkpoints on the Hugging Face Hub. Only headers and small files move until a job needs the weights."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import httpx2
from huggingface_hub import (
    HfApi,
    RepoFile,
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, tqdm  # type: ignore[attr-defined]

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.files import LocalFiles, Progress
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.shards import entry_points, gguf_entry_points, is_gguf_name
from dflash_core.checkpoint.sources.hub_id import HubId
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, join_truncated

TIMEOUT_S = 30
USUAL_QUANTISATION = "Q4_K_M"  # What llama.cpp takes from a repository unless it is told otherwise.


class HubUnreachableError(InputError):
    """No answer from the Hub, as opposed to a refusal."""


class NoSuchPathError(InputError):
    """The repository exists, but the path inside it does not."""


@contextmanager
def translating_errors(hub_id: HubId, noun: str = "model") -> Iterator[None]:
    """Replace the Hub library's errors with ours. Its messages can quote request headers, and so the token."""
    repo = hub_id.repo
    try:
        yield
    except errors.GatedRepoError:
        message = f"{repo} is gated. Accept its terms on huggingface.co, and set HF_TOKEN where DFlash Lens starts."
        raise InputError(message) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repo} has no branch, tag or commit named {hub_id.revision}.") from None
    except errors.RemoteEntryNotFoundError:
        raise NoSuchPathError(f"{repo} has no file or folder named {hub_id.path}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{repo} is neither a path on this machine nor a {noun} on the Hub. Check the spelling; "
            "if it is private, set HF_TOKEN where DFlash Lens starts."
        ) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise InputError(
                f"{repo} is not a path on this machine, and the Hub refused it (HTTP {status}). "
                "Check the spelling, and that HF_TOKEN may read it."
            ) from None
        raise HubUnreachableError(f"The Hub answered HTTP {status} for {repo}. Try again later.") from None
    except (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, httpx2.HTTPError):
        raise HubUnreachableError(
            f"{repo} is not a path on this machine, and the Hub cannot be reached: this machine is offline, or "
            f"HF_HUB_OFFLINE is set. Download the {noun} elsewhere and point at it."
        ) from None
    except OSError as error:
        raise InputError(f"{repo} cannot be saved to the Hub cache: {error.strerror}.") from None


class HubFiles:
    """One folder of a repository, at one commit: a push meanwhile cannot mix old files with new ones."""

    local_folder = None

    def __init__(self, hub_id: HubId, folder: PurePosixPath) -> None:
        self.hub_id, self.folder, self.revision = hub_id, folder, hub_id.revision
        with translating_errors(hub_id):
            self._sizes = self._listing()
            if self._sizes:
                self.revision = get_hf_file_metadata(self._url(min(self._sizes))).commit_hash or self.revision
                self._sizes = self._listing()

    def _listing(self) -> dict[str, int]:
        inside = str(self.folder) if self.folder.parts else None
        entries = HfApi().list_repo_tree(self.hub_id.repo, inside, revision=self.revision)
        return {PurePosixPath(entry.path).name: entry.size for entry in entries if isinstance(entry, RepoFile)}

    def _url(self, name: str) -> str:
        return hf_hub_url(self.hub_id.repo, str(self.folder / name), revision=self.revision)

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        if not length:
            return b""
        url = self._url(name)
        headers = {**build_hf_headers(), "Range": f"bytes={start}-{start + length - 1}"}
        with (
            translating_errors(self.hub_id),
            get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_S) as response,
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
    path = PurePosixPath(hub_id.path)
    entry = path.name if path.suffix in (*SUFFIXES, ".json") else None
    folder = path.parent if entry else path
    try:
        files = HubFiles(hub_id, folder)
    except NoSuchPathError:
        if entry or not (chosen := _open_quantisation(hub_id)):
            raise
        return chosen
    except HubUnreachableError:
        cached = try_to_load_from_cache(hub_id.repo, str(folder / (entry or "config.json")), revision=hub_id.revision)
        if not isinstance(cached, str):
            raise
        checkpoint = assemble(LocalFiles(Path(cached).parent), str(hub_id), str(hub_id), entry)
        return replace(checkpoint, notes=("The Hub cannot be reached, so this is the copy in its local cache.",))
    if entry and entry not in files.sizes:
        raise InputError(f"{hub_id.repo} has no file named {path}.")
    if not hub_id.path and all(map(is_gguf_name, entry_points(files.sizes))) and (chosen := _open_quantisation(hub_id)):
        return chosen
    checkpoint = assemble(files, str(hub_id), str(hub_id), entry)
    siblings = [replace(hub_id, path=str(folder / other.rpartition("/")[2])) for other in checkpoint.siblings]
    return replace(checkpoint, siblings=tuple(map(str, siblings)))


def _open_quantisation(hub_id: HubId) -> Checkpoint | None:
    """One of a repository's GGUFs, in any folder, with the others as its siblings. None if it has none.

    The id's path may be a quantisation's name, as in llama.cpp's `owner/name:Q4_K_M`.
    """
    with translating_errors(hub_id):
        entries = HfApi().list_repo_tree(hub_id.repo, recursive=True, revision=hub_id.revision)
        paths = gguf_entry_points(entry.path for entry in entries)
    if not paths:
        return None
    named = re.compile(rf"(^|[-_./]){re.escape(hub_id.path or USUAL_QUANTISATION)}([-./]|$)", re.IGNORECASE)
    fitting = sorted(filter(named.search, paths), key=len)
    if hub_id.path and not fitting:
        raise InputError(
            f"{hub_id.repo} has no folder or quantisation {hub_id.path}. It has {join_truncated(paths, 30)}."
        )
    chosen = (fitting or paths)[0]
    checkpoint = open_hub(replace(hub_id, path=chosen))
    if len(paths) == 1:
        return checkpoint
    others = join_truncated([path for path in paths if path != chosen], 30)
    note = f"Opened {chosen}. Name another as {hub_id.repo}:FILE; the repository also holds {others}."
    return replace(checkpoint, notes=(note,), siblings=tuple(str(replace(hub_id, path=path)) for path in paths))
