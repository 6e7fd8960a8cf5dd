"""A training job's scores for other programs: JSON Lines and TensorBoard events."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dflash_core.config.output_file import require_no_input, require_outside_store, require_replaceable
from dflash_core.errors import InputError
from dflash_core.prompts.conversations import PROMPT_KEYS, fields_of
from dflash_core.training.curve import TrainingCurve
from dflash_core.training.records import StepRow
from dflash_core.training.results import flat_figures, row_as_json


class JsonLinesLog:
    """Appends a line for each checkpoint that was judged. A line that the file already has is not written again."""

    def __init__(self, path: Path, inputs: Iterable[Path]) -> None:
        self.path = path
        require_replaceable(path, inputs)
        with _writing(path), path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            self.lines = set((text := file.read()).split("\n"))
            if text and not _is_a_log(path, text.partition("\n")[0]):
                raise InputError(
                    f"{path} is not a JSON Lines file of figures, so nothing is added to it. Name another."
                )
            if text and not text.endswith("\n"):
                file.write("\n")

    def add(self, rows: Sequence[StepRow], curve: TrainingCurve) -> None:
        for line in (json.dumps(row_as_json(row, curve)) for row in rows):
            if line not in self.lines:
                self.lines.add(line)
                with _writing(self.path), self.path.open("a", encoding="utf-8") as file:
                    file.write(line + "\n")

    def close(self) -> None:
        """Every line is written at once."""


def _is_a_log(path: Path, first_line: str) -> bool:
    """Ours, or a trainer's. A config on one line and a file of prompts are JSON Lines too."""
    with suppress(ValueError, RecursionError):
        if isinstance(row := json.loads(first_line), dict):
            is_foreign = path.suffix.lower() == ".json" or not fields_of(row).keys().isdisjoint(PROMPT_KEYS)
            return "acceptance_length" in row or not is_foreign
    return False


class TensorBoardLog:
    """It holds the present curve. To start over, it tells TensorBoard to drop what it had of this folder."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        require_outside_store(folder)
        require_no_input(folder, filter(Path.is_file, inputs))
        self.folder = folder / "dflash-lens"  # Of its own, or the trainer's own curves would be dropped too.
        self._start_over()

    def _start_over(self) -> None:
        from tensorboardX import SummaryWriter

        self.written: set[tuple[object, int]] = set()
        with _writing(self.folder.parent):
            # TensorBoard reads files in the order of their names, which tell only whole seconds apart.
            self.writer = SummaryWriter(
                str(self.folder), purge_step=0, flush_secs=1, filename_suffix=f".{time.time_ns()}"
            )

    def add(self, rows: Sequence[StepRow], curve: TrainingCurve) -> None:
        scored = sorted((row for row in curve.rows if row.score), key=lambda row: row.is_present)
        by_step = {row.step: row for row in scored if row.step is not None}  # A step has one point: its present one.
        points = {(row.identity, step): row for step, row in by_step.items()}
        latest = max((step for _, step in self.written), default=-1)
        is_out_of_order = any(step <= latest for _, step in points.keys() - self.written)
        if is_out_of_order or self.written - points.keys():  # TensorBoard drops all that follows a step written again.
            self.close()
            self._start_over()
        for point, row in sorted(points.items(), key=lambda item: item[0][1]):
            for name, value in flat_figures(row, curve).items() if point not in self.written else ():
                self.writer.add_scalar(name, value, row.step)
        self.written.update(points)

    def close(self) -> None:
        self.writer.close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
