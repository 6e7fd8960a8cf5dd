"""Ask an engine, once for each content and install."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

from dflash_core.config.config import Config
from dflash_core.engines.asking.probe import NoAnswerError, Probe, Question
from dflash_core.errors import InputError
from dflash_core.families.engines import Loader
from dflash_core.pair.pair import Pair
from dflash_core.review.answer import Answer
from dflash_core.review.review import reviewed
from dflash_core.store.home import data_folder, named_data_folder

ANSWERS = "answers"
"""In the data folder. It is only a cache."""


class Askable(Protocol):
    name: str
    probe: Probe
    environment: Mapping[str, str]

    @property
    def loader(self) -> Loader: ...

    def program(self) -> list[str]: ...


def reads(engine: Askable, pair: Pair) -> bool:
    """Whether there is anything to ask. Each engine loads drafters of one format."""
    return pair.drafter.kind.has_config and engine.loader.weight_format == pair.drafter.checkpoint.served_format


def ask(engine: Askable, pair: Pair, config: Config | None = None) -> Answer:
    """About `config`; without one, about the drafter's own file as it stands, or else the generated config."""
    if not pair.drafter.kind.has_config:
        return Answer(unknown_because="It cannot be asked about an MTP head.")
    if not reads(engine, pair):
        return Answer(
            unknown_because=f"It can be asked only about a {engine.loader.weight_format} drafter: export one."
        )
    if known := known_answer(engine, pair, config):
        return known
    try:
        question, name = _question(engine, pair, config)
        with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
            question.write(Path(scratch))
            answer = engine.probe.answer(_program(engine), Path(scratch), engine.environment)
    except NoAnswerError as reason:
        return Answer(unknown_because=str(reason))
    except OSError as error:
        return Answer(unknown_because=f"The question could not be written: {error.strerror}.")
    if not answer.unknown_because:
        with suppress(InputError, OSError):  # Without the cache, the engine is asked again.
            (data_folder(ANSWERS) / name).write_text(json.dumps(asdict(answer)))
    return answer


def known_answer(engine: Askable, pair: Pair, config: Config | None = None) -> Answer | None:
    """What this install has already said about this very content."""
    folder = named_data_folder() / ANSWERS
    with suppress(NoAnswerError, OSError, ValueError, TypeError):
        if folder.exists() and reads(engine, pair):
            return Answer.of(json.loads((folder / _question(engine, pair, config)[1]).read_text()))
    return None


def _question(engine: Askable, pair: Pair, config: Config | None) -> tuple[Question, str]:
    """With the name of its answer's file."""
    digest = hashlib.sha256(engine.probe.install(_program(engine)).encode())
    given = reviewed(pair, config)
    question = engine.probe.question(Pair(given.drafter, pair.target), given.file)
    for name, content in question.files.items():
        digest.update(f"{name} {len(content)} {question.sizes.get(name)}".encode() + content)
    return question, f"{engine.name}-{digest.hexdigest()}.json"


def _program(engine: Askable) -> list[str]:
    try:
        return engine.program()
    except InputError:
        return []
