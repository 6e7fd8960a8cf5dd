"""Write a folder that engines load. The source is never changed."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.common.fields import TARGET_KEY
from dflash_core.formatting import join_truncated
from dflash_core.pair.export.destination import (
    CONFIG,
    GGUF_WEIGHTS,
    MARK,
    SCRATCH_PREFIX,
    WEIGHTS,
    Destination,
    Mark,
    inspect_destination,
    loaded_stamps,
)
from dflash_core.pair.export.layouts import Format, GgufType, formatted, gguf_type_for, require_expressible
from dflash_core.pair.export.merged_weights import write_weights
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import to_text
from dflash_core.target.fingerprint import fingerprint_of


@dataclass(frozen=True)
class Exported:
    before: Destination
    moved_to: Path | None
    """Where the files that were in its way are now."""
    served: Path
    """What an engine is pointed at: the folder, or the GGUF file."""

    @property
    def summary(self) -> str:
        folder, files = self.served, join_truncated(list(self.before.stamps), 8)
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
    gguf_type: str | None = None,
) -> Path:
    """Write config.json and model.safetensors, or model.gguf. If another drafter is moved aside, a warning says where.

    `gguf_type` is BF16, F16, F32 or Q8_0. Without it, the weights keep their own.
    """
    folder, kind = Path(folder), gguf_type_for(pair, gguf_type)
    destination = destination_for(pair, folder, overwrite)
    exported = write_export(pair, config, destination, Format(format), progress, gguf_type=kind)
    if exported.moved_to:
        logging.getLogger(__name__).warning(exported.summary)
    return folder


def destination_for(pair: Pair, folder: Path, overwrite: bool) -> Destination:
    with _exporting_to(folder):
        destination = inspect_destination(folder, pair)
    if destination.names and not overwrite:
        another = "another file" if destination.file else "an empty folder"
        raise InputError(f"{destination.consequence} Name {another}, or ask to overwrite.")
    return destination


def write_export(
    pair: Pair,
    config: Config,
    destination: Destination,
    format: Format,
    progress: Progress,
    link: bool = False,
    gguf_type: GgufType | None = None,
) -> Exported:
    """Write everything or nothing, and only if the folder is still as `destination` found it.

    `link` allows hard links, which is safe only in a job's scratch folder.
    """
    from dflash_core.checkpoint.values import require_finite  # Loads numpy.

    checkpoint, folder, given = pair.drafter.checkpoint, destination.folder, config.document
    formatted(pair, config, format)  # It may refuse, which must come before any weight is read.
    if format is not Format.GGUF and (destination.file or gguf_type):
        raise InputError(f"A name that ends in .gguf and a GGUF type need the format gguf, but the format is {format}.")
    require_expressible(pair, config, format)
    source, stamps = checkpoint.fetch(progress), weight_stamps([checkpoint])
    require_finite(checkpoint, progress)
    config = config if TARGET_KEY in config.document else config.for_target(fingerprint_of(pair.target))
    text = to_text(formatted(pair, config, format))
    served = folder / (destination.file or GGUF_WEIGHTS) if format is Format.GGUF else folder
    with _exporting_to(folder), _scratch_in(folder) as scratch:
        if format is Format.GGUF:
            from dflash_core.pair.export.gguf_file import write_gguf  # Loads numpy.

            write_gguf(pair, config, source, scratch / served.name, gguf_type, progress)
        else:
            _write_safetensors(pair, format, source, scratch, link, progress)
            (scratch / CONFIG).write_text(text, encoding="utf-8")
        require_unchanged(stamps)
        if not destination.file:
            target = pair.target.checkpoint.location
            Mark(checkpoint.location, target, format, given, loaded_stamps(scratch)).write(scratch)
        if inspect_destination(destination.path, pair).stamps != destination.stamps:
            raise InputError(f"What {folder} holds has changed meanwhile, so it was left as it is. Export again.")
        return Exported(destination, _swap(destination, scratch), served)


def _write_safetensors(pair: Pair, format: Format, source: Path, scratch: Path, link: bool, progress: Progress) -> None:
    checkpoint, family = pair.drafter.checkpoint, pair.drafter.family

    def rename(name: str) -> str:
        return family.exported_name(family.plain_name(name), format is Format.SPECULATORS)

    if checkpoint.is_gguf:
        from dflash_core.pair.export.from_gguf import write_from_gguf  # Loads numpy.

        write_from_gguf(pair, source, scratch / WEIGHTS, rename, progress)
        return
    write_weights(source, checkpoint.headers, scratch / WEIGHTS, rename, link, progress)
    if pair.drafter.has_mask_embedding:
        fetched = checkpoint.files.fetch([MASK_EMBEDDING_FILE], progress)
        shutil.copyfile(fetched / MASK_EMBEDDING_FILE, scratch / MASK_EMBEDDING_FILE)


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
    aside = _unused_neighbour(destination.path) if is_kept else scratch / "replaced"
    has_mark = not destination.file and (folder / MARK).exists()
    old = sorted([*destination.stamps, *[MARK] * has_mark], key=lambda name: name != CONFIG)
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
