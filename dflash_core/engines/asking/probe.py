"""How one engine is asked. Each server names its probe."""

import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.answer import Answer
from dflash_core.settings import current_settings, variable


class NoAnswerError(Exception):
    """The engine is missing, hangs or crashes. Its message is the reason."""


@dataclass(frozen=True)
class Question:
    """All that an engine is shown. Equal questions to one install have one answer."""

    files: Mapping[str, bytes]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """A file that is listed here is only a header, and is extended to this size by a hole."""

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                file.write(content)
                file.truncate(self.sizes.get(name))


class Probe(ABC):
    @abstractmethod
    def question(self, pair: Pair, file: JsonFile) -> Question:
        """About the drafter under the config in `file`. Raises NoAnswerError if there can be none."""

    @abstractmethod
    def install(self, program: list[str]) -> str:
        """What tells this install from any other. `program` is the command that starts the server, or empty."""

    @abstractmethod
    def answer(self, program: list[str], folder: Path, environment: Mapping[str, str]) -> Answer:
        """To the question that was written into `folder`."""


def output_of(command: list[str], environment: Mapping[str, str], folder: Path | None = None) -> str:
    """Run a command to its end under the supervisor, so that nothing of it outlives this process or the time limit."""
    limit_s = current_settings().ask_timeout_s
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "dflash_core.engines.server.supervisor", *_with(environment), *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd=folder,
            start_new_session=True,
        ) as supervisor,
    ):
        with suppress(subprocess.TimeoutExpired):
            supervisor.wait(limit_s)
        if supervisor.poll() is None:
            raise NoAnswerError(f"It gave no answer in {limit_s:g} s. {variable('ask_timeout_s')} sets that limit.")
        log.seek(0)
        return log.read()


def _with(environment: Mapping[str, str]) -> list[str]:
    """For the command alone, since the supervisor must keep our own PYTHONPATH. It sees no GPU."""
    return ["env", *(f"{name}={value}" for name, value in environment.items()), "CUDA_VISIBLE_DEVICES="]


def crash_in(log: str) -> NoAnswerError:
    return NoAnswerError(f"It crashed: {' '.join(log.strip().splitlines()[-2:])[-400:]}")
