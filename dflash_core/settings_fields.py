"""Each setting's type and default. `settings.py` is the way to read them."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings

from dflash_core.errors import InputError

Gigabytes = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Words = Annotated[list[str], BeforeValidator(lambda text: shlex.split(text) if isinstance(text, str) else text)]
"""Split as a shell would split them, but never given to a shell."""


def _folders(value: Any) -> Any:
    """As in PATH, or a JSON list, which can hold any name."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else list(filter(None, value.split(os.pathsep)))


def _urls(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseSettings, env_ignore_empty=True, enable_decoding=False):
    home: Path | None = None
    """The data folder."""
    trust_remote_code: bool = False
    upload_quota_gb: Gigabytes = 200
    trace_cap_gb: Gigabytes = 40
    ask_timeout_s: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 300
    """For an engine's answer about a drafter."""
    shared: bool = False
    """Whether people other than the operator can reach this dashboard. The two lists below then apply."""
    allowed_folders: Annotated[list[Path], BeforeValidator(_folders)] = []
    allowed_urls: Annotated[list[str], BeforeValidator(_urls)] = []
    token: SecretStr = SecretStr("")
    api_key: SecretStr = SecretStr("")

    @property
    def upload_quota_bytes(self) -> int:
        return int(self.upload_quota_gb * 1e9)

    @property
    def trace_cap_bytes(self) -> int:
        return int(self.trace_cap_gb * 1e9)


class ServerSettings(BaseSettings, env_ignore_empty=True, enable_decoding=False):
    """How one server engine is launched."""

    command: Words = []
    flags: Words = []
    python: Words = []
    """The interpreter in which it is asked about a drafter, if the command does not show that."""


AnySettings = TypeVar("AnySettings", bound=BaseSettings)


def read_settings(model: type[AnySettings], prefix: str) -> AnySettings:
    """From the environment variables that start with `prefix`."""
    try:
        return model(_env_prefix=prefix)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it must").lower()
        value = "read" if model is ServerSettings else repr(error["input"])  # A command or its flags may hold a key.
        raise InputError(f"{prefix}{str(error['loc'][0]).upper()} cannot be {value}: {rule}.") from None
