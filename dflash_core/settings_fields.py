"""Each setting's type and default. `settings.py` is the way to read them."""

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
    return list(filter(None, value.split(os.pathsep))) if isinstance(value, str) else value


def _urls(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseSettings, env_ignore_empty=True, enable_decoding=False):
    home: Path | None = None
    """The data folder."""
    trust_remote_code: bool = False
    upload_quota_gb: Gigabytes = 200
    trace_cap_gb: Gigabytes = 40
    shared: bool = False
    """Whether people other than the operator can reach this dashboard. The two lists below then apply."""
    allowed_folders: Annotated[list[Path], BeforeValidator(_folders)] = []
    allowed_urls: Annotated[list[str], BeforeValidator(_urls)] = []
    token: SecretStr = Field(default=SecretStr(""), exclude=True)
    api_key: SecretStr = Field(default=SecretStr(""), exclude=True)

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


AnySettings = TypeVar("AnySettings", bound=BaseSettings)


def read_settings(model: type[AnySettings], prefix: str, **values: Any) -> AnySettings:
    """Take `values`, and the rest from the environment variables that start with `prefix`."""
    try:
        return model(_env_prefix=prefix, **values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it must").lower()
        raise InputError(f"{prefix}{str(error['loc'][0]).upper()} cannot be {error['input']!r}: {rule}.") from None
