"""What the operator decides, by flags and by DFLASH_LENS_* variables. No browser can change it.

pydantic-settings is imported only when a setting is read, because it would add a fifth to the time of `config`.
"""

import os
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dflash_core.settings_fields import ServerSettings, Settings

PREFIX = "DFLASH_LENS_"

_in_use: "Settings | None" = None


def current_settings() -> "Settings":
    """The settings that were given to `use_settings`, or else the environment's."""
    return _in_use or _of_environment(
        tuple((name, os.environ[name]) for name in os.environ if name.upper().startswith(PREFIX))
    )


def use_settings(**values: Any) -> None:
    """Fix the settings for the rest of this process. What is not given comes from the environment."""
    global _in_use
    _in_use = _settings(**values)


def is_shared() -> bool:
    """Whether people other than the operator can reach this dashboard."""
    return (_in_use is not None or variable("shared") in os.environ) and current_settings().shared


def server_settings(engine: str) -> "ServerSettings":
    from dflash_core.settings_fields import ServerSettings, read_settings

    return read_settings(ServerSettings, variable(f"{engine}_"))


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return PREFIX + name.upper()


@lru_cache(maxsize=1)
def _of_environment(_variables: tuple[tuple[str, str], ...]) -> "Settings":
    """Every query of the store asks for the settings, so they are read again only when a variable has changed."""
    return _settings()


def _settings(**values: Any) -> "Settings":
    from dflash_core.settings_fields import Settings, read_settings

    return read_settings(Settings, PREFIX, **values)
