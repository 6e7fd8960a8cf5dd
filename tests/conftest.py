import gc
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from dflash_core.pair.examples import DEMO_TARGET, SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.pair.pair import open_model
from dflash_lens.app.cli import main
from scripts.browser import PLAIN_HOST, browser_path, chromium, laptop
from tests.support.files import make_drafter, make_target, write_example
from tests.support.nvml import pynvml

gc.set_threshold(50_000)  # With torch and transformers loaded, each full collection takes half a second.
collect_ignore = ["gpu"]  # `make test-gpu` runs those.
ROOT = Path(__file__).parent.parent
OWN_URL = rf"(blob:|data:|file:|http://(127\.0\.0\.1|{PLAIN_HOST}):)"


@pytest.fixture(scope="session", autouse=True)
def warm_workers():
    """Jobs' workers are forked from a process that has imported torch and transformers, as that file explains."""
    program = ROOT / "tests/support/warm/sitecustomize.py"
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        pytest.MonkeyPatch.context() as patched,
    ):
        listener.bind(address := f"{folder}/workers")
        listener.listen()
        patched.setenv("TEST_WARM_WORKERS", address)
        patched.setenv("PYTHONPATH", str(program.parent), prepend=os.pathsep)
        command = [sys.executable, "-P", program, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            listener.close()
            yield


@pytest.fixture
def cold_workers(home, monkeypatch):
    """For a test of the worker's process itself, which then starts as it does for users."""
    monkeypatch.delenv("TEST_WARM_WORKERS")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has a data folder of its own, and none of the operator's settings."""
    folder = tmp_path_factory.mktemp("home")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DFLASH_LENS_")}
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(environment, DFLASH_LENS_HOME=str(folder))
    yield folder
    monkeypatch.undo()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def drafter(tmp_path):
    return make_drafter(tmp_path / "drafter")


@pytest.fixture
def target(tmp_path):
    return make_target(tmp_path / "target")


@pytest.fixture
def large_pair(tmp_path):
    """Qwen3.6-27B's drafter and target, as full-size sparse files."""
    return write_example(SHAPES_DRAFTER, tmp_path / "drafter-27b"), write_example(SHAPES_TARGET, tmp_path / "27b")


@pytest.fixture
def gpus(monkeypatch):
    """Call it with cards, and NVML shows them here and in child processes. CUDA finds none by their made-up ids."""

    def show(*cards):
        usual = {"gib": 80, "used_gib": 0}
        described = [usual | {"name": f"Card {index}"} | card for index, card in enumerate(cards)]
        monkeypatch.setenv(pynvml.CARDS, json.dumps(described))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(f"GPU-{index}abc" for index in range(len(cards))))

    monkeypatch.setattr("dflash_core.hardware.gpus.pynvml", pynvml)
    monkeypatch.setenv("PYTHONPATH", str(Path(pynvml.__file__).parent), prepend=os.pathsep)
    show()
    return show


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Both servers' commands run a stand-in. Call it for what each start was given."""
    path = tmp_path / "starts.jsonl"
    path.touch()
    monkeypatch.setenv("STUB_STARTS", str(path))
    command = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.support.engine"])
    for engine in ("VLLM", "SGLANG"):
        monkeypatch.setenv(f"DFLASH_LENS_{engine}_COMMAND", command)
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def lens(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        with patch.dict(os.environ), pytest.raises(SystemExit) as ended:  # Flags set variables.
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def demo_target():
    """The real model's folder, downloaded once."""
    return open_model(DEMO_TARGET).fetch(lambda *_: None)


@pytest.fixture(scope="session")
def demo_gguf(demo_target, tmp_path_factory):
    """The real target as a float32 GGUF."""
    from scripts.gguf_targets import write_target

    return write_target(demo_target, tmp_path_factory.mktemp("gguf") / "target.gguf")


@pytest.fixture(scope="session")
def tiny_ggufs(tmp_path_factory):
    """A tiny target and a sliding drafter, each as a folder and as a GGUF. Tests only read them."""
    from tests.support.ggufs import exported, tiny_drafter, tiny_target

    folder = tmp_path_factory.mktemp("tiny")
    target = tiny_target(folder / "target")
    drafter = tiny_drafter(folder / "drafter", target, layer_types=("sliding_attention",) * 2, sliding_window=6)
    gguf = exported(drafter, target, folder / "drafter.gguf")
    return SimpleNamespace(target=target, target_folder=folder / "target", drafter=gguf, drafter_folder=drafter)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, worker_id):
    """One folder for all of pytest's processes. With TEST_TRACES, also for several of its runs."""
    base = tmp_path_factory.getbasetemp()
    folder = Path(os.environ.get("TEST_TRACES", (base if worker_id == "master" else base.parent) / "traces"))
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def shared_traces(home, recorded):
    """The real target answers each prompt once for all tests."""
    (home / "traces").symlink_to(recorded)


@pytest.fixture(scope="session")
def reference():
    """Published configs and independently trained drafters. They belong to others, so they are not in the project."""
    folder = Path(os.environ.get("TEST_REFERENCE_DATA", ROOT.parent / "shared"))
    if not (folder / "pairs").is_dir():
        pytest.skip("no reference data: see TEST_REFERENCE_DATA in docs/architecture.md")
    return folder


@pytest.fixture(scope="session")
def published(reference, tmp_path_factory):
    """By name, a published pair as full-size sparse files: drafter.safetensors, published.json and target/."""

    @cache
    def write(name):
        out = tmp_path_factory.mktemp("pair")
        command = [sys.executable, reference / "make_sparse.py", reference / "pairs" / name, out]
        subprocess.run(command, check=True, capture_output=True)
        return out

    return write


@pytest.fixture(scope="module")
def browser():
    if browser_path() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium or Chrome on the PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def window(browser):
    """Of laptop size. A file's tests share it, so that the browser keeps the pages' scripts compiled."""
    with laptop(browser) as opened:
        yield opened


@pytest.fixture
def tab(window):
    """It fails its test on a script error, or on a request to anywhere else."""
    faults = []
    listeners = {
        "weberror": lambda error: faults.append(error.error.message),
        "request": lambda request: re.match(OWN_URL, request.url) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    yield window.new_page()
    for page in window.pages:
        page.close()
    window.clear_cookies()
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert not faults
