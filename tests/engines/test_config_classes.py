"""Verdicts, and the key that holds origins, against the real vLLM's and speculators' config classes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dflash_core.engines.vllm import Vllm
from dflash_core.families.base.fields import ORIGINS_KEY
from dflash_core.review.verdict import State
from tests.conftest import ROOT
from tests.support.changed_drafters import changed_drafters
from tests.support.files import write_json
from tests.support.tiny import save_target, tiny_model

pytestmark = pytest.mark.engines
INCIDENTAL = (ORIGINS_KEY, "_name_or_path")


def without_origins(settings):
    if not isinstance(settings, dict):
        return settings
    return {key: without_origins(value) for key, value in settings.items() if key not in INCIDENTAL}


def test_what_we_say_vllm_loads_passes_its_config_classes_with_or_without_origins(tmp_path):
    target, loading, twins = save_target(tiny_model("qwen3"), tmp_path / "target"), [], []
    for layout in Vllm.export_formats:
        (folder := tmp_path / layout).mkdir()
        own = [case for case, states in changed_drafters(folder, target, 200, layout) if states["vllm"] is State.LOADS]
        assert len(own) > 50 and own[0].name == "0"
        plain = shutil.copytree(own[0], folder / "plain")
        write_json(plain / "config.json", without_origins(json.loads((plain / "config.json").read_text())))
        loading += [*own, plain]
        twins.append((own[0], plain))
    command = [
        Path(os.environ["TEST_ENGINES"], "bin", "python"),
        "-P",
        ROOT / "tests/support/engine_configs.py",
        target,
    ]
    environment = os.environ | Vllm.environment | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*command, *loading], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    failures = [f"{folder}: {each['vllm']}" for folder, each in found.items() if "error" in each["vllm"]]
    assert not failures, "\n".join(failures)
    for marked, plain in twins:  # speculators' own class is stricter than vLLM, and must take what we write.
        assert "error" not in found[str(marked)]["speculators"]
        assert without_origins(found[str(marked)]) == without_origins(found[str(plain)])
