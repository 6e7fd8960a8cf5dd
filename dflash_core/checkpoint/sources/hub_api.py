"""Requests to the Hugging Face Hub, with a timeout, and what stands in for it offline."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from huggingface_hub import (
    RepoFile,
    constants,
    errors,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, validate_repo_id  # type: ignore[attr-defined]

from dflash_core.checkpoint.sources.hub_id import HubId
from dflash_core.errors import InputError

TIMEOUT_S = 30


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
    except httpx2.TimeoutException:
        raise HubUnreachableError(f"The Hub did not answer in time for {repo}. Try again later.") from None
    except (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, httpx2.HTTPError):
        raise HubUnreachableError(
            f"{repo} is not a path on this machine, and the Hub cannot be reached: this machine is offline, or "
            f"HF_HUB_OFFLINE is set. Download the {noun} elsewhere and point at it."
        ) from None
    except OSError as error:
        raise InputError(f"{repo} cannot be saved to the Hub cache: {error.strerror}.") from None


def patience() -> dict[str, Any]:
    """For the library's requests: a 429 is tried again when its headers say, and nothing else is."""
    timeout_s = constants.HF_HUB_ETAG_TIMEOUT if "HF_HUB_ETAG_TIMEOUT" in os.environ else TIMEOUT_S
    return {"timeout": timeout_s, "retry_on_exceptions": (), "retry_on_status_codes": 429}


def listed_files(hub_id: HubId, kind: str = "model", recursive: bool = False) -> list[RepoFile]:
    """Those in the folder that the id names. The library's own listing has no timeout."""
    validate_repo_id(hub_id.repo)
    place = "/".join(quote(part, safe="") for part in (hub_id.revision or "main", hub_id.path) if part)
    url: str | None = f"{constants.ENDPOINT}/api/{kind}s/{hub_id.repo}/tree/{place}?recursive={recursive}"
    found = []
    while url:
        response = http_backoff("GET", url, headers=build_hf_headers(), **patience())
        hf_raise_for_status(response)
        found += [RepoFile(**entry) for entry in response.json() if entry["type"] == "file"]
        url = response.links.get("next", {}).get("url")
    return found


def cached_snapshot(hub_id: HubId, kind: str = "model") -> Path | None:
    """The folder in which the Hub's cache has the files of that revision that were downloaded."""
    repository = Path(constants.HF_HUB_CACHE, f"{kind}s--{hub_id.repo.replace('/', '--')}")
    revision = hub_id.revision or "main"
    with suppress(OSError):
        revision = (repository / "refs" / revision).read_text().strip() if ".." not in revision else revision
    return folder if (folder := repository / "snapshots" / Path(revision).name).is_dir() else None


def sizes_below(snapshot: Path) -> dict[str, int]:
    return {
        path.relative_to(snapshot).as_posix(): path.stat().st_size for path in snapshot.rglob("*") if path.is_file()
    }
