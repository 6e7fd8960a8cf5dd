"""A copy of the best checkpoint, as an export. A trainer that rotates its checkpoints deletes that one in time."""

from pathlib import Path

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.sources.allowed_paths import require_export_path
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.config.config import Config
from dflash_core.config.output_file import require_outside_store
from dflash_core.errors import InputError, RunError
from dflash_core.export.export import Exported, destination_for, write_export
from dflash_core.export.layouts import Format
from dflash_core.export.scratch import scratch_folders
from dflash_core.pair.export_mark import read_mark
from dflash_core.pair.pair import Pair
from dflash_core.training.records import StepRow, TrainingRequest


def require_keepable(request: TrainingRequest) -> None:
    if request.keep_best is None:
        return
    require_outside_store(folder := Path(request.keep_best))
    require_export_path(folder)
    if any(folder.resolve().is_relative_to(Path(source).resolve()) for source in request.sources):
        raise InputError(
            f"{folder} is in the trainer's folder, where it would count as a step. Keep the best elsewhere."
        )
    is_free = not folder.exists() or (folder.is_dir() and set(folder.iterdir()) <= set(scratch_folders(folder)))
    if not (is_free or read_mark(folder)):
        raise InputError(f"{folder} is not an empty folder or an export. Name another to keep the best step in.")


def kept_digest(request: TrainingRequest) -> str | None:
    """The digest of the checkpoint whose export is there, unchanged."""
    mark = read_mark(Path(request.keep_best)) if request.keep_best else None
    return mark.drafter_sha256 if mark and mark.describes(Path(request.keep_best or "")) else None


def served_format(pair: Pair) -> Format:
    return Format.GGUF if pair.target.checkpoint.is_gguf else Format.DFLASH


def keep(row: StepRow, pair: Pair, config: Config | None, folder: Path, progress: Progress) -> Exported:
    """As any export, it replaces an earlier copy only while that one's checkpoint still exists."""
    stamps = weight_stamps([pair.drafter.checkpoint])
    if checkpoint_digest(pair.drafter.checkpoint, progress) != row.digest:
        raise RunError("The trainer has overwritten it.")

    def checked_progress(stage: str, fraction: float | None) -> None:
        require_unchanged(stamps)
        progress(stage, fraction)

    return write_export(
        pair, config, destination_for(pair, folder, overwrite=True), served_format(pair), checked_progress
    )
