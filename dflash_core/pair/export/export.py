"""Write a folder that engines load. The source is never changed."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.dflash.speculators import to_speculators
from dflash_core.formatting import join_truncated
from dflash_core.pair.export.destination import (
    CONFIG,
    MARK,
    SCRATCH_PREFIX,
    WEIGHTS,
    Destination,
    Mark,
    inspect_destination,
    loaded_stamps,
)
from dflash_core.pair.export.merged_weights import write_weights
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import to_text


class Format(StrEnum):
    DFLASH = "dflash"
    SPECULATORS = "speculators"


def formatted(pair: Pair, config: Config, format: Format) -> dict[str, Any]:
    if format is Format.DFLASH:
        return config.document
    if not config["target_layer_ids"]:
        raise InputError("The speculators format needs target_layer_ids, which this config lacks.")
    return to_speculators(config.document, pair.target.checkpoint.location, pair.target.architectures)


@dataclass(frozen=True)
class Exported:
    before: Destination
    moved_to: Path | None
    """Where the files that were in its way are now."""

    @property
    def summary(self) -> str:
        folder, files = self.before.folder, join_truncated(list(self.before.stamps), 8)
        if self.moved_to:
            return f"Exported to {folder}. What was there ({files}) is now in {self.moved_to}."
        return f"Exported to {folder}" + (f", in place of the earlier export ({files})." if files else ".")


def export_drafter(
    pair: Pair,
    config: Config,
    folder: Path,
    *,
    format: Format = Format.DFLASH,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Path:
    """Write config.json and model.safetensors. If another drafter is moved aside, a warning is logged with where."""
    folder = Path(folder)
    exported = write_export(pair, config, destination_for(pair, folder, overwrite), Format(format), progress)
    if exported.moved_to:
        logging.getLogger(__name__).warning(exported.summary)
    return folder


def destination_for(pair: Pair, folder: Path, overwrite: bool) -> Destination:
    with _exporting_to(folder):
        destination = inspect_destination(folder, pair)
    if destination.names and not overwrite:
        raise InputError(f"{destination.consequence} Name an empty folder, or ask to overwrite.")
    return destination


def write_export(
    pair: Pair, config: Config, destination: Destination, format: Format, progress: Progress, link: bool = False
) -> Exported:
    """Write everything or nothing, and only if the folder is still as `destination` found it.

    `link` allows hard links, which is safe only in a job's scratch folder.
    """
    checkpoint, folder, text = pair.drafter.checkpoint, destination.folder, to_text(formatted(pair, config, format))
    source, stamps = checkpoint.fetch(progress), weight_stamps([checkpoint])
    with _exporting_to(folder), _scratch_in(folder) as scratch:
        write_weights(source, checkpoint.headers, scratch / WEIGHTS, link, progress)
        require_unchanged(stamps)
        if pair.drafter.has_mask_embedding:
            fetched = checkpoint.files.fetch([MASK_EMBEDDING_FILE], progress)
            shutil.copyfile(fetched / MASK_EMBEDDING_FILE, scratch / MASK_EMBEDDING_FILE)
        (scratch / CONFIG).write_text(text, encoding="utf-8")
        target = pair.target.checkpoint.location
        Mark(checkpoint.location, target, format, config.document, loaded_stamps(scratch)).write(scratch)
        if inspect_destination(folder, pair).stamps != destination.stamps:
            raise InputError(f"What {folder} holds has changed meanwhile, so it was left as it is. Export again.")
        return Exported(destination, _swap(destination, scratch))


@contextmanager
def _exporting_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"The export to {folder} failed, and changed nothing: {error.strerror}.") from None


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """Lock the folder and make a scratch folder in it. Any scratch folder found under the lock is a killed export's."""
    from filelock import FileLock, Timeout  # `config` imports this module too, and must start fast.

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{SCRATCH_PREFIX}lock"
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another export is being written to {folder}. Wait until it ends.") from None
    with lock:
        try:
            for leftover in folder.glob(f"{SCRATCH_PREFIX}*/"):
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=SCRATCH_PREFIX) as scratch:
                yield Path(scratch)
        finally:
            path.unlink(missing_ok=True)


def _swap(destination: Destination, scratch: Path) -> Path | None:
    """Move the old files out and the new ones in. Returns where the old ones are, unless they were our own export.

    config.json is the first to go and the last to come, so not even a kill leaves a mix that an engine would load.
    """
    folder, is_kept = destination.folder, bool(destination.stamps) and not destination.is_our_export
    aside = _unused_neighbour(folder) if is_kept else scratch / "replaced"
    old = sorted([*destination.stamps, *[MARK] * (folder / MARK).exists()], key=lambda name: name != CONFIG)
    new = sorted((path.name for path in scratch.iterdir()), key=lambda name: name == CONFIG)
    moves = [(folder / name, aside / name) for name in old] + [(scratch / name, folder / name) for name in new]
    with ExitStack() as undo:
        aside.mkdir()
        undo.callback(_remove_if_empty, aside)
        for start, end in moves:
            shutil.move(start, end)
            undo.callback(shutil.move, end, start)
        undo.pop_all()
    return aside if is_kept else None


def _unused_neighbour(folder: Path) -> Path:
    real = folder.resolve()
    neighbour = next(path for n in count(1) if not (path := real.parent / f"{real.name}.replaced-{n}").exists())
    if is_allowed_path(folder):
        require_allowed_path(neighbour)
    return neighbour


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
