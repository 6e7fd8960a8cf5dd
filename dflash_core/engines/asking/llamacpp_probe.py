"""Asking llama.cpp. Its server is given a GGUF drafter alone, as a header with a hole for the weights.

Its loader then checks every key and tensor and logs what it read. The server ends by itself just after, because a
drafter has no context without a target. It listens on a socket in our private folder, and on no port.
"""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from dflash_core.engines.asking.probe import NoAnswerError, Probe, Question, crash_in, output_of
from dflash_core.pair.pair import Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.answer import Answer, LayerInEffect

MODEL_IS_LOADED = "constructing llama_context"


class LlamaCppProbe(Probe):
    def question(self, pair: Pair, file: JsonFile) -> Question:
        """A split file finds its other parts by their names."""
        drafter, count = pair.drafter.checkpoint, len(pair.drafter.checkpoint.headers)
        named = {f"drafter-{place:05}-of-{count:05}.gguf": each for place, each in enumerate(drafter.headers, 1)}
        files = {name: drafter.files.read(header.file, 0, header.data_start) for name, header in named.items()}
        return Question(files, {name: header.size_bytes for name, header in named.items()})

    def install(self, program: list[str]) -> str:
        """The server's code is in shared libraries beside it, so their folder's time counts too."""
        if not program:
            raise NoAnswerError("It is not installed.")
        files = [Path(found).resolve() for found in map(shutil.which, program) if found]
        times = [[path.stat().st_mtime_ns, path.parent.stat().st_mtime_ns] for path in files]
        return json.dumps([program, times, Path(__file__).read_text()])

    def answer(self, program: list[str], folder: Path, environment: Mapping[str, str]) -> Answer:
        flags = ["-m", str(min(folder.glob("*.gguf"))), "--host", str(folder / "ask.sock"), "-lv", "4", "--no-warmup"]
        log = output_of([*program, *flags], environment)

        def logged(pattern: str) -> str | None:
            return found[1] if (found := re.search(pattern, log)) else None

        version = logged(r"build(?::| =)? ([1-9]\d*) \(")
        version = version and f"b{version}"
        if error := logged(r"error loading model: (.*)"):
            return Answer(version, error=error.replace(f"{folder}/", ""))
        if MODEL_IS_LOADED not in log:
            raise crash_in(log)
        inputs, mask = logged(r"extract_layers = \[(.*)\]"), logged(r"MASK token += (\d+)")
        architecture, theta = logged(r"print_info: arch += (\S+)"), logged(r"freq_base_train += (\S+)")
        layer = LayerInEffect(
            window=int(logged(r"n_swa += (\d+)") or 0) or None,
            causal=architecture != "dflash" or bool(re.search(r"attention\.causal +bool += true", log)),
            rope_theta=float(theta) if theta else None,
        )
        return Answer(
            version,
            model_class=architecture,
            taps=[int(layer) - 1 for layer in inputs.split(",")] if inputs else None,
            mask_token_id=int(mask) if mask and architecture == "dflash" else None,
            layers=_each_layer(layer, int(logged(r"n_layer += (\d+)") or 0), logged(r"window_pattern .*= (\[.*)")),
        )


def _each_layer(sliding: LayerInEffect, count: int, pattern: str | None) -> list[LayerInEffect]:
    """Empty if the log has cut the pattern of sliding layers short."""
    slides = re.findall("true|false", pattern or "") if sliding.window else ["false"] * count
    full = LayerInEffect(None, sliding.causal, sliding.rope_theta)
    return [sliding if each == "true" else full for each in slides] if len(slides) == count else []
