"""Asking an engine that is a Python package, in its own interpreter."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from threading import Lock

from cachetools import TTLCache, cached

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.engines.asking.probe import NoAnswerError, Probe, Question, crash_in, output_of
from dflash_core.limits import MAX_DRAFTS
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.answer import Answer
from dflash_core.settings import current_settings, server_settings, variable

IN_ENGINE = Path(__file__).with_name("in_engine")
PROBES = IN_ENGINE / "dflash_lens_probe"
IDENTIFY_TIMEOUT_S = 20


@dataclass(frozen=True)
class Interpreter:
    path: str
    variables: tuple[tuple[str, str], ...]
    """Those that an `env` in the operator's command sets."""


@dataclass(frozen=True)
class PythonProbe(Probe):
    package: str
    """It is the engine's name too."""

    def question(self, pair: Pair, file: JsonFile) -> Question:
        """The target's quantisation is left out. A drafter does not share it, and it may need a card."""
        drafter, target = pair.drafter.checkpoint, pair.target.checkpoint
        if not drafter.headers:
            raise NoAnswerError("Only a config was given, so there are no tensors to load.")
        if target.config is None:
            raise NoAnswerError(f"It needs the target's config.json, and {target.name} has none.")
        family, is_trusted = pair.drafter.family, current_settings().trust_remote_code
        asked = {
            "method": family.method,
            "drafts": max(1, min(family.read(file.content).drafts, MAX_DRAFTS)),
            "tensors": {tensor.name: [tensor.dtype, tensor.shape] for tensor in drafter.tensors},
            "is_quantised": bool(file.content.get("quantization_config")),
            "trust_remote_code": is_trusted,
        }
        documents = {"question.json": asked, "drafter/config.json": file.content}
        documents["target/config.json"] = _unquantised(target.config.content)
        files = {name: json.dumps(document).encode() for name, document in documents.items()}
        return Question(files | (_code(drafter, "drafter") | _code(target, "target") if is_trusted else {}))

    def install(self, program: list[str]) -> str:
        interpreter = self._interpreter(program)
        switches = sorted(each for each in os.environ.items() if each[0].startswith(f"{self.package.upper()}_"))
        probes = [file.read_text() for file in sorted(PROBES.glob("*.py"))]
        return json.dumps([_packages(interpreter, self.package), interpreter.variables, switches, probes])

    def answer(self, program: list[str], folder: Path, environment: Mapping[str, str]) -> Answer:
        interpreter = self._interpreter(program)
        variables = dict(interpreter.variables)
        path = filter(None, [str(IN_ENGINE), variables.get("PYTHONPATH") or os.environ.get("PYTHONPATH")])
        ours = {"PYTHONPATH": os.pathsep.join(path), "HF_HUB_OFFLINE": "1", "VLLM_CACHE_ROOT": str(folder / "cache")}
        command = [interpreter.path, "-m", f"{PROBES.name}.ask_{self.package}", str(folder)]
        log = output_of(command, {**environment, **variables, **ours}, folder)
        if not (folder / "answer.json").exists():
            raise crash_in(log)
        answer = Answer.of(json.loads((folder / "answer.json").read_text()))
        if answer.error and not answer.model_class and _needs_own_code(folder):
            reason = f"The drafter's config is a class in its own code, which needs --trust-remote-code. {answer.error}"
            return replace(answer, error=None, unknown_because=reason)
        return answer

    def _interpreter(self, program: list[str]) -> Interpreter:
        """The one that the operator names, or else the one that runs the server's command."""
        command = server_settings(self.package).python or program
        if not command:
            raise NoAnswerError("It is not installed.")
        leading = list(takewhile(lambda word: Path(word).name == "env" or "=" in word, command))
        variables = tuple((name, value) for name, _, value in (word.partition("=") for word in leading) if _)
        found = shutil.which(command[len(leading)]) if command[len(leading) :] else None
        if python := found and _python_of(Path(found).absolute()):
            return Interpreter(str(python), variables)
        raise NoAnswerError(f"Its interpreter was not found. Set {variable(f'{self.package}_python')} to it.")


def _python_of(program: Path) -> Path | None:
    """A link to an interpreter is not followed, because that link is what defines a virtual environment."""
    if program.name.startswith("python"):
        return program
    script = program.resolve()
    if (script.parent.parent / "pyvenv.cfg").exists():
        return script.with_name("python")
    with script.open("rb") as file:
        first = file.readline(500).decode(errors="replace")
    named = Path(shlex.split(first[2:])[-1]) if first.startswith("#!") and first[2:].strip() else Path()
    return Path(found) if named.name.startswith("python") and (found := shutil.which(named)) else None


@cached(TTLCache(8, ttl=5), lock=Lock())
def _packages(interpreter: Interpreter, package: str) -> object:
    """A page asks for this at each click, so it is kept for a moment."""
    command, environment = (
        [interpreter.path, str(PROBES / "identify.py"), package],
        os.environ | dict(interpreter.variables),
    )
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=IDENTIFY_TIMEOUT_S, check=True)
        found = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise NoAnswerError(f"Its interpreter, {interpreter.path}, does not run ({type(error).__name__}).") from None
    if found[0] is None:
        raise NoAnswerError(f"It is not installed for {interpreter.path}.")
    return found


def _unquantised(config: dict[str, object]) -> dict[str, object]:
    kept = {key: value for key, value in config.items() if key not in ("quantization_config", "compression_config")}
    return {key: _unquantised(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _code(checkpoint: Checkpoint, side: str) -> dict[str, bytes]:
    sizes = checkpoint.files.sizes
    return {f"{side}/{name}": checkpoint.files.read(name, 0, sizes[name]) for name in sizes if name.endswith(".py")}


def _needs_own_code(folder: Path) -> bool:
    named = json.loads((folder / "drafter/config.json").read_text()).get("auto_map")
    return isinstance(named, dict) and "AutoConfig" in named and not any(folder.glob("drafter/*.py"))
