"""Runs `in_engine.py` in the engines' interpreter, with one engine on its path."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from dflash_core.engines.asking.python_probe import IN_ENGINE

ENGINES = ("vllm", "sglang", "llamacpp")


def search_path(folder: Path, engine: str) -> str:
    """For PYTHONPATH. llama.cpp's converter needs its own version of the gguf package."""
    places = ["llama.cpp", "llama.cpp/gguf-py"] if engine == "llamacpp" else [engine]
    return os.pathsep.join(str(folder / place) for place in places)


def read_table(folder: Path, engine: str) -> dict[str, Any]:
    path = os.pathsep.join([str(IN_ENGINE), search_path(folder, engine)])
    command = [str(folder / "bin/python"), "-P", str(Path(__file__).with_name("in_engine.py")), engine]
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "VLLM_TARGET_DEVICE": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return dict(json.loads(done.stdout.splitlines()[-1]))
