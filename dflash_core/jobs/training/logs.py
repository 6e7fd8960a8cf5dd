"""A training job's scores for other programs: JSON Lines and TensorBoard events."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dflash_core.errors import InputError
from dflash_core.jobs.training.results import flat_figures, row_as_json
from dflash_core.measure.training import TrainingCurve
from dflash_core.workload.training import StepRow


class JsonLinesLog:
    """Appends a line for each checkpoint that was judged. A line that the file already has is not written again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _writing(path), path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            if (start := file.read(1)) not in ("", "{"):
                raise InputError(f"{path} is not a JSON Lines file, so nothing is added to it. Name another.")
            self.lines = set((text := start + file.read()).split("\n"))
            file.write("\n" * (not text.endswith("\n") and bool(text)))

    def add(self, row: StepRow, curve: TrainingCurve) -> None:
        if (line := json.dumps(row_as_json(row, curve))) not in self.lines:
            self.lines.add(line)
            with _writing(self.path), self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")

    def close(self) -> None:
        """Every line is written at once."""


class TensorBoardLog:
    """Each start writes every score again, and tells TensorBoard to drop what it had of this folder."""

    def __init__(self, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        # A folder of its own, or the trainer's own curves would be dropped too.
        with _writing(folder):
            self.writer = SummaryWriter(str(folder / "dflash-lens"), purge_step=0, flush_secs=1)

    def add(self, row: StepRow, curve: TrainingCurve) -> None:
        for name, value in flat_figures(row, curve).items() if row.score and row.step is not None else ():
            self.writer.add_scalar(name, value, row.step)

    def close(self) -> None:
        self.writer.close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
