"""What only a GPU can show: `make test-gpu`. It builds its models on the spot and downloads nothing.

`--rehearse` runs the same code on the CPU with small models. That shows that the tests work, and nothing about CUDA.
The other tests' conftest.py is left out, since a machine with a GPU seldom has the dashboard's packages.
"""

import json
import os
from pathlib import Path

import pytest
import torch
import transformers

from dflash_core.decode.fixed import preparing
from dflash_core.decode.machine import compute_device, why_no_cuda
from dflash_core.hardware.gpus import describe_hardware, visible_gpus
from tests.support import tape

FIGURES = {}


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="run on the CPU, with small models")
    parser.addoption("--figures", type=Path, default=Path("build/gpu-figures.json"), help="the file to write")
    parser.addoption("--pair", nargs=2, metavar=("DRAFTER", "TARGET"), help="real weights for vLLM to serve")


def pytest_configure(config):
    os.environ["USE_HUB_KERNELS"] = "0"  # For the workers, which would download them.
    if config.option.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif cause := why_no_cuda():
        raise pytest.UsageError(f"There is no GPU to test: {cause}. ARGS=--rehearse runs on the CPU.")
    FIGURES["conditions"] = {
        "rehearsal": config.option.rehearse,
        "hardware": describe_hardware(gpu.name for gpu in visible_gpus()),
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The file is written after every test, so a run that is cut short keeps what it has."""
    report = yield
    if report.when == "call" or not report.passed:
        FIGURES[item.name] = {"outcome": report.outcome, "seconds": round(report.duration, 1)} | dict(
            item.user_properties
        )
        item.config.option.figures.parent.mkdir(parents=True, exist_ok=True)
        item.config.option.figures.write_text(json.dumps(FIGURES, indent=2))
    return report


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"The figures are in {config.option.figures}.")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def device():
    return compute_device()


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("a rehearsal has no GPU")
    return visible_gpus()[0]


@pytest.fixture
def capturing(device, monkeypatch):
    """Call it with whether steps are captured from then on. A rehearsal records them on a tape."""
    real = preparing.recorder_for if device.type == "cuda" else lambda _: tape.record
    return lambda is_on: monkeypatch.setattr(preparing, "recorder_for", real if is_on else lambda _: None)
