"""Write a folder that engines load. The source is never changed."""

import hashlib
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE, Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path, require_allowed_path
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.checkpoint.tensors import SAFETENSORS
from dflash_core.checkpoint.values import require_finite, require_readable, stored_pieces
from dflash_core.config.config import Config
from dflash_core.config.output_file import require_no_input, require_outside_store, unused_neighbour
from dflash_core.errors import InputError
from dflash_core.export.destination import Destination, inspect_destination, real_weight_files
from dflash_core.export.layouts import Format, GgufType, formatted, require_expressible
from dflash_core.export.merged_weights import write_tensors, write_weights
from dflash_core.export.scratch import scratch_in
from dflash_core.families.base.fields import TARGET_KEY
from dflash_core.file_modes import restrict_to
from dflash_core.formatting import join_truncated
from dflash_core.pair.export_mark import CONFIG, GGUF_WEIGHTS, MARK, README, WEIGHTS, Mark, loaded_files
from dflash_core.pair.generate import checked_config, moved_to_weights
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import to_text
from dflash_core.store.digests import remember_digest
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


def destination_for(pair: Pair, folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Destination:
    """For a folder that a user named. `inputs` are other files that the export reads, such as a config."""
    require_outside_store(folder)
    with exporting_to(folder):
        destination = inspect_destination(folder, pair)
        for name in destination.stamps:
            require_no_input(destination.folder / name, inputs)
    if destination.names and not overwrite:
        another = "another file" if destination.file else "an empty folder"
        consequence = destination.consequence(pair.drafter.checkpoint)
        raise InputError(f"{consequence} Name {another}, or ask to overwrite.", "--force")
    return destination


def write_export(
    pair: Pair,
    config: Config | None,
    destination: Destination,
    format: Format,
    progress: Progress,
    link: bool = False,
    gguf_type: GgufType | None = None,
    readme: str | None = None,
) -> Exported:
    """Write everything or nothing, and only if the folder is still as `destination` found it.

    With `link`, weights that need no change are only linked to, which is safe only in a job's scratch folder.
    Without a `config`, it is a copy of an MTP head's weights.
    """
    checkpoint, folder = pair.drafter.checkpoint, destination.folder
    if config:  # Both may refuse, which must come before any weight is read.
        formatted(pair, config, format)
        require_expressible(pair, config, format)
    require_readable(checkpoint, "An export")
    if format is not Format.GGUF and (destination.file or gguf_type):
        raise InputError(f"A name that ends in .gguf and a GGUF type need the format gguf, but the format is {format}.")
    if readme and destination.file:
        raise InputError(f"One GGUF file cannot carry a {README}. Name a folder.")
    if readme and README in destination.names and README not in destination.stamps:
        raise InputError(f"{folder} has a {README} that no export wrote, which is never replaced. Move it away first.")
    source, stamps = checkpoint.fetch(progress), weight_stamps([checkpoint])
    require_finite(checkpoint, progress)
    digest, given = checkpoint_digest(checkpoint, progress), config and checked_config(pair, config)
    config = given if not given or TARGET_KEY in given.document else given.for_target(fingerprint_of(pair.target))
    served = folder / (destination.file or GGUF_WEIGHTS) if format is Format.GGUF else folder
    with exporting_to(folder), scratch_in(folder, real_weight_files(checkpoint)) as scratch:
        if config and format is Format.GGUF:
            from dflash_core.export.gguf_file import write_gguf  # Loads numpy.

            write_gguf(pair, config, source, scratch / served.name, gguf_type, progress)
            written = {}
        else:
            is_exact_copy = _write_safetensors(pair, format, source, scratch, link, progress)
            written = {WEIGHTS: digest if is_exact_copy else _sha256(scratch / WEIGHTS)}
            if config:
                text = to_text(formatted(pair, moved_to_weights(config, written[WEIGHTS]), format))
                (scratch / CONFIG).write_text(text, encoding="utf-8")
        if not destination.file:
            written = {name: written.get(name) or _sha256(scratch / name) for name in loaded_files(scratch)}
            if readme:
                (scratch / README).write_text(readme, encoding="utf-8", errors="replace")
                written[README] = _sha256(scratch / README)
            target, document = pair.target.checkpoint.location, given.document if given else {}
            Mark(checkpoint.location, target, format, document, checkpoint.name, digest, written).write(scratch)
        _restrict_modes(scratch, source, checkpoint, destination)
        is_kept = bool(destination.stamps) and not destination.can_be_made_again(checkpoint)
        require_unchanged(stamps)
        if inspect_destination(destination.path, pair).stamps != destination.stamps:
            raise InputError(f"What {folder} holds has changed meanwhile, so it was left as it is. Export again.")
        moved_to = _swap(destination, scratch, is_kept)
    for name, sha256 in written.items():
        remember_digest(folder / name, sha256)
    return Exported(destination, moved_to, served)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _restrict_modes(scratch: Path, source: Path, checkpoint: Checkpoint, destination: Destination) -> None:
    """No new file is more readable than the weights that it comes from, its namesake there, or what it replaces."""
    shared = [source / name for name in checkpoint.weight_files]
    shared += [destination.folder / name for name in destination.stamps]
    for path in scratch.iterdir():
        if not path.is_symlink():
            restrict_to(path, filter(Path.exists, [*shared, source / path.name]))


def _write_safetensors(pair: Pair, format: Format, source: Path, scratch: Path, link: bool, progress: Progress) -> bool:
    """Returns whether the weights are their source's, byte for byte."""
    checkpoint, family = pair.drafter.checkpoint, pair.drafter.family

    def rename(name: str) -> str:
        return family.exported_name(family.plain_name(name), format is Format.SPECULATORS)

    if checkpoint.is_gguf:
        from dflash_core.export.from_gguf import write_from_gguf  # Loads numpy.

        write_from_gguf(pair, source, scratch / WEIGHTS, rename, progress)
        return False
    if checkpoint.format == SAFETENSORS and not checkpoint.found_under:
        is_exact_copy = write_weights(source, checkpoint.headers, scratch / WEIGHTS, rename, link, progress)
    else:
        contents = {
            replace(tensor, name=rename(tensor.name)): stored_pieces(checkpoint, source, tensor)
            for tensor in checkpoint.tensors
        }
        write_tensors(scratch / WEIGHTS, contents, progress)
        is_exact_copy = False
    if pair.drafter.has_mask_embedding:
        fetched = checkpoint.files.fetch([MASK_EMBEDDING_FILE], progress)
        shutil.copyfile(fetched / MASK_EMBEDDING_FILE, scratch / MASK_EMBEDDING_FILE)
    return is_exact_copy


@contextmanager
def exporting_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"The export to {folder} failed, and changed nothing: {error.strerror}.") from None


def _swap(destination: Destination, scratch: Path, is_kept: bool) -> Path | None:
    """Move the old files out and the new ones in. Returns where the old ones are, if they are kept.

    config.json is the first to go and the last to come, so not even a kill leaves a mix that an engine would load.
    """
    folder = destination.folder
    aside = _allowed_neighbour(destination.path) if is_kept else scratch.with_name("replaced")
    old = sorted([*destination.stamps, *([MARK] if destination.mark else [])], key=lambda name: name != CONFIG)
    new = sorted((path.name for path in scratch.iterdir()), key=lambda name: name == CONFIG)
    moves = [(folder / name, aside / name) for name in old] + [(scratch / name, folder / name) for name in new]
    with ExitStack() as undo:
        aside.mkdir(stat.S_IRWXU | stat.S_IMODE(folder.stat().st_mode))
        undo.callback(_remove_if_empty, aside)
        restrict_to(aside, [folder])
        for start, end in moves:
            shutil.move(start, end)
            undo.callback(shutil.move, end, start)
        undo.pop_all()
    return aside if is_kept else None


def _allowed_neighbour(path: Path) -> Path:
    neighbour = unused_neighbour(path.resolve() if path.is_dir() else path.absolute())
    if is_allowed_path(path):
        require_allowed_path(neighbour)
    return neighbour


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
