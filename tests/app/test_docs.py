"""The commands that the docs show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dflash_core import api
from dflash_core.engines.registry import SERVERS
from dflash_core.settings import variable
from dflash_core.settings_fields import ServerSettings, Settings
from dflash_lens.app.cli import COMMANDS
from tests.conftest import ROOT

DOCS = {path.name: path.read_text() for path in (*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")))}
ALL_TEXT = "\n".join(DOCS.values())
RUNNABLE = ("traces.md", "workflow.md", "cli.md", "memory.md")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", DOCS[name], re.DOTALL | re.MULTILINE)


def test_every_shell_example_is_run_below():
    assert {name for name in DOCS if blocks(name, "sh")} == {"README.md", "deployment.md", *RUNNABLE}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "language"), [*((name, "sh") for name in RUNNABLE), ("cli.md", "python")])
def test_examples_run(tmp_path, shared_traces, name, language):
    (block,) = blocks(name, language)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-ec", block] if language == "sh" else [sys.executable, "-c", block]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_sharing_example_shares(lens, tmp_path, served):
    (block,) = blocks("deployment.md", "sh")
    assert lens(*shlex.split(block.replace("/models", str(tmp_path)))[1:]).status == 0
    assert served[0][2].token and "gpu-box" in served[0][2].host_names


def test_make_targets_scripts_and_links_exist():
    for target in set(re.findall(r"(?:^|`)make ([a-z-]+)", ALL_TEXT, re.MULTILINE)):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
    for module in re.findall(r"-m (scripts[\w.]+)", ALL_TEXT):
        assert any((ROOT / f"{module.replace('.', '/')}{end}.py").exists() for end in ("", "/__main__"))
    for name, text in DOCS.items():
        for link in re.findall(r"\]\(([^)#]+)", text):
            assert (ROOT / ("" if (ROOT / name).exists() else "docs") / link).exists(), link


def test_every_command_and_public_name_is_documented():
    for name in (*api.__all__, *COMMANDS):
        assert re.search(rf"`\[?{name}\b", DOCS["cli.md"]), name


def test_every_setting_is_documented():
    names = [
        *Settings.model_fields,
        *(f"{each.name}_{field}" for each in SERVERS for field in ServerSettings.model_fields),
    ]
    names.remove("llamacpp_python")  # It has no interpreter.
    assert [name for name in map(variable, names) if f"`{name}`" not in DOCS["deployment.md"]] == []
