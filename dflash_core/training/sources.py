"""The checkpoints that a training job's sources stand for."""

from collections.abc import Sequence
from pathlib import Path

from dflash_core.checkpoint.file_names import natural_order
from dflash_core.checkpoint.sources.local import name_of
from dflash_core.checkpoint.training_steps import SavedStep, saved_steps, single_step
from dflash_core.describe.labels import library_labels
from dflash_core.training.records import StepRow, StepStatus


def listed_steps(sources: Sequence[str]) -> list[SavedStep]:
    found = []
    for source in sources:
        is_local = source.startswith("/")
        if is_local and Path(source).is_dir():
            found += saved_steps(Path(source))
        elif not is_local or Path(source).exists():
            found.append(single_step(source, checkpoint_name(source)))
    return sorted(found, key=lambda each: (each.step is None, each.step or 0, natural_order(each.location)))


def checkpoint_name(location: str) -> str:
    return name_of(Path(location)) if location.startswith("/") else library_labels([location])[location]


def waiting_row(saved: SavedStep) -> StepRow:
    return StepRow(
        location=saved.location,
        name=checkpoint_name(saved.location),
        step=saved.step,
        is_step_stated=saved.is_step_stated,
        status=StepStatus.WAITING,
    )
