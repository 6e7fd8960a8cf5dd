"""What the operator decides, by flags and by DFLASH_LENS_* variables. No browser can change it."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings

from dflash_core.errors import InputError

PREFIX = "DFLASH_LENS_"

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

_in_use: Settings | None = None


def current_settings() -> Settings:
    """Those given to `use_settings`, or else the environment's."""
    return _in_use or _read(Settings, PREFIX)


def use_settings(**values: Any) -> None:
    """For the rest of this process. What is not given comes from the environment."""
    global _in_use
    _in_use = _read(Settings, PREFIX, **values)


def server_settings(engine: str) -> ServerSettings:
    return _read(ServerSettings, variable(f"{engine}_"))


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()


def _read(model: type[AnySettings], prefix: str, **values: Any) -> AnySettings:
    try:
        return model(_env_prefix=prefix, **values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it must").lower()
        raise InputError(f"{prefix}{str(error['loc'][0]).upper()} cannot be {error['input']!r}: {rule}.") from None
