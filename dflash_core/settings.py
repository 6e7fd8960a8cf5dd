"""What the operator decides, by flags and by DFLASH_LENS_* variables. No browser can change it.

pydantic-settings is imported only when a setting is read, because it would add a fifth to the time of `config`.
"""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from dflash_core.errors import InputError
from dflash_core.hosts import server_root

if TYPE_CHECKING:
    from dflash_core.settings_fields import ServerSettings, Settings

PREFIX = "DFLASH_LENS_"


def current_settings() -> "Settings":
    return _of_environment(tuple((name, os.environ[name]) for name in os.environ if name.upper().startswith(PREFIX)))


def use_settings(**values: str | bool) -> None:
    """Set their variables, for this process and the workers that it starts."""
    os.environ.update({variable(name): str(value) for name, value in values.items()})


def is_shared() -> bool:
    """Whether people other than the operator can reach this dashboard."""
    return variable("shared") in os.environ and current_settings().shared


def require_allowed_url(url: str) -> None:
    """On a shared dashboard, users may reach only the servers that the operator allowed."""
    settings = current_settings()
    if settings.shared and url not in map(server_root, settings.allowed_urls):
        named = ", ".join(settings.allowed_urls) or "none; see --allow-url"
        raise InputError(f"{url} is not among the servers that this dashboard may use ({named}).")


def named_home() -> Path | None:
    """The `home` setting. `check` needs no other, so this does without pydantic-settings."""
    return next((Path(text) for name, text in os.environ.items() if name.upper() == variable("home") and text), None)


def server_settings(engine: str) -> "ServerSettings":
    from dflash_core.settings_fields import ServerSettings, read_settings

    return read_settings(ServerSettings, variable(f"{engine}_"))


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()


@lru_cache(maxsize=1)
def _of_environment(_variables: tuple[tuple[str, str], ...]) -> "Settings":
    """Every query of the store asks for the settings, so they are read again only when a variable has changed."""
    from dflash_core.settings_fields import Settings, read_settings

    return read_settings(Settings, PREFIX)
