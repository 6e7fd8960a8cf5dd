"""On a shared dashboard, users may use only the folders that the operator allowed."""

import os
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.settings import current_settings, is_shared


def allowed_folders() -> list[Path] | None:
    """The folders that users may read and write, or None if there is no restriction."""
    return [folder.expanduser().resolve() for folder in current_settings().allowed_folders] if is_shared() else None


def is_allowed_path(path: Path) -> bool:
    """Links and `..` are resolved first. A link in a Hub cache snapshot may lead to its own repository's blobs."""
    folders = allowed_folders()
    if folders is None:
        return True
    real, home = Path(os.path.realpath(path)), Path(os.path.realpath(path.parent))
    snapshots = next((parent for parent in home.parents if parent.name == "snapshots"), None)
    if snapshots and real.parent == snapshots.with_name("blobs") and is_allowed_path(home):
        return True
    return any(real.is_relative_to(folder) for folder in folders)


def require_allowed_path(path: Path) -> None:
    """The error does not reveal whether the path exists."""
    if not is_allowed_path(path):
        allowed = ", ".join(map(str, allowed_folders() or ())) or "none; see --allow-folder"
        raise InputError(f"{path} is, or leads, outside the folders that this dashboard may use ({allowed}).")


def require_export_path(folder: Path) -> None:
    """Every user may export to a folder in the data folder's exports/."""
    from dflash_core.store.home import EXPORTS, data_folder  # `config` needs no data folder, and must start fast.

    if folder.resolve().parent != data_folder(EXPORTS).resolve():
        require_allowed_path(folder)
