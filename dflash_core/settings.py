"""What the operator decides at start-up. It lives in the environment: workers inherit it, and no browser can set it."""

import os
import shlex
from pathlib import Path

from dflash_core.errors import InputError

TRUST_REMOTE_CODE = "DFLASH_LENS_TRUST_REMOTE_CODE"
UPLOAD_QUOTA_GB = "DFLASH_LENS_UPLOAD_QUOTA_GB"
TRACE_CAP_GB = "DFLASH_LENS_TRACE_CAP_GB"
SHARED = "DFLASH_LENS_SHARED"
ALLOWED_FOLDERS = "DFLASH_LENS_ALLOWED_FOLDERS"
ALLOWED_URLS = "DFLASH_LENS_ALLOWED_URLS"
API_KEY = "DFLASH_LENS_API_KEY"

DEFAULT_UPLOAD_QUOTA_GB = 200
DEFAULT_TRACE_CAP_GB = 40


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes")


def trusts_remote_code() -> bool:
    return _is_on(TRUST_REMOTE_CODE)


def is_shared() -> bool:
    """Whether people other than the operator can reach this dashboard."""
    return _is_on(SHARED)


def gigabytes(variable: str, default_gb: float) -> int:
    """In bytes."""
    text = os.environ.get(variable) or str(default_gb)
    try:
        size_bytes = int(float(text) * 1e9)
    except (ValueError, OverflowError):
        size_bytes = -1
    if size_bytes < 0:
        raise InputError(f"{variable} is {text!r}, but must be a number of gigabytes, such as {default_gb}.")
    return size_bytes


def upload_quota_bytes() -> int:
    return gigabytes(UPLOAD_QUOTA_GB, DEFAULT_UPLOAD_QUOTA_GB)


def trace_cap_bytes() -> int:
    return gigabytes(TRACE_CAP_GB, DEFAULT_TRACE_CAP_GB)


def words(variable: str) -> list[str]:
    """A command or flags, split as a shell would, but never given to one."""
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise InputError(f"{variable} cannot be split into words: {str(error).lower()}.") from None


def allowed_folders() -> list[Path] | None:
    """None means any folder."""
    named = os.environ.get(ALLOWED_FOLDERS, "").split(os.pathsep)
    return [Path(name).expanduser().resolve() for name in named if name] if is_shared() else None


def allowed_urls() -> list[str] | None:
    """None means any URL."""
    return os.environ.get(ALLOWED_URLS, "").replace(",", " ").split() if is_shared() else None
