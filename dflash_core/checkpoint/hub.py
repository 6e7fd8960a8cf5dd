"""Checkpoints on the Hugging Face Hub. Only headers and small files move until a job needs the weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import httpx2
from huggingface_hub import HfApi, RepoFile, errors, get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, tqdm  # type: ignore[attr-defined]

from dflash_core.checkpoint.assemble import assemble
from dflash_core.checkpoint.files import LocalFiles, Progress
from dflash_core.checkpoint.hub_id import HubId
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import InputError
from dflash_core.units import human_bytes

TIMEOUT_S = 30


class HubUnreachableError(InputError):
    """No answer from the Hub, as opposed to a refusal."""


@contextmanager
def _asking(hub_id: HubId) -> Iterator[None]:
    """Our own words only: the library's messages can quote request headers, and so the token."""
    repo = hub_id.repo
    try:
        yield
    except errors.GatedRepoError:
        message = f"{repo} is gated. Accept its terms on huggingface.co, and set HF_TOKEN where DFlash Lens starts."
        raise InputError(message) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repo} has no branch, tag or commit named {hub_id.revision}.") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{repo} has no file or folder named {hub_id.path}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"{repo} is neither a path on this machine nor a model on the Hub. Check the spelling; "
            "if the model is private, set HF_TOKEN where DFlash Lens starts."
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
            "HF_HUB_OFFLINE is set. Download the model elsewhere and point at its folder."
        ) from None
    except OSError as error:
        raise InputError(f"{repo} cannot be saved to the Hub cache: {error.strerror}.") from None


class HubFiles:
    """One folder of a repository."""

    local_folder = None

    def __init__(self, hub_id: HubId, folder: PurePosixPath) -> None:
        self.hub_id, self.folder = hub_id, folder
        with _asking(hub_id):
            inside = str(folder) if folder.parts else None
            entries = list(HfApi().list_repo_tree(hub_id.repo, inside, revision=hub_id.revision))
        self._sizes = {PurePosixPath(e.path).name: e.size for e in entries if isinstance(e, RepoFile)}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        if not length:
            return b""
        url = hf_hub_url(self.hub_id.repo, str(self.folder / name), revision=self.hub_id.revision)
        headers = {**build_hf_headers(), "Range": f"bytes={start}-{start + length - 1}"}
        with (
            _asking(self.hub_id),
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
        total, finished = sum(self._sizes[name] for name in names), 0
        label = f"Downloading {self.hub_id.repo} ({human_bytes(total)})"

        class Bar(tqdm):
            def __init__(self, *args: Any, **options: Any) -> None:
                self.received = options.get("initial", 0)
                super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                self.received += n or 0
                progress(label, min(1.0, (finished + self.received) / total))

        for name in names:
            with _asking(self.hub_id):
                inside = str(self.folder / name)
                path = hf_hub_download(self.hub_id.repo, inside, revision=self.hub_id.revision, tqdm_class=Bar)
            finished += self._sizes[name]
        return Path(path).parent


def open_hub(hub_id: HubId) -> Checkpoint:
    path = PurePosixPath(hub_id.path)
    entry = path.name if path.suffix in (".safetensors", ".json") else None
    folder = path.parent if entry else path
    try:
        files = HubFiles(hub_id, folder)
    except HubUnreachableError:
        cached = try_to_load_from_cache(hub_id.repo, str(folder / (entry or "config.json")), revision=hub_id.revision)
        if not isinstance(cached, str):
            raise
        checkpoint = assemble(LocalFiles(Path(cached).parent), str(hub_id), str(hub_id), entry)
        return replace(checkpoint, notes=("The Hub cannot be reached, so this is the copy in its local cache.",))
    if entry and entry not in files.sizes:
        raise InputError(f"{hub_id.repo} has no file named {path}.")
    checkpoint = assemble(files, str(hub_id), str(hub_id), entry)
    siblings = [replace(hub_id, path=str(folder / other.rpartition("/")[2])) for other in checkpoint.siblings]
    return replace(checkpoint, siblings=tuple(map(str, siblings)))
