"""NVML's answers are made up here. `make test-gpu` holds the real ones against nvidia-smi."""

from types import SimpleNamespace

import pynvml
import pytest

from dflash_core.measure.gpus import visible_gpus
from dflash_core.measure.telemetry import Sample, busy_warning
from dflash_lens.app.charts.benchmark import telemetry


def refusing(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    """Three, of which the last is busy. None reports its power."""
    calls = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda card: f"GPU-{card}abc",
        "DeviceGetName": lambda card: f"Card {card}",
        "DeviceGetMemoryInfo": lambda card, _: SimpleNamespace(total=1000, used=900 if card == 2 else 0),
        "DeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=0),
        "DeviceGetTemperature": lambda *_: 40,
        "DeviceGetPowerUsage": refusing(pynvml.NVML_ERROR_NOT_SUPPORTED),
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("visible", "cards_seen"), [("2,0", [2, 0]), ("", []), ("1,7,0", [1]), ("GPU-1a", [1])])
def test_cuda_visible_devices_is_honoured(monkeypatch, visible, cards_seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(gpu.index, gpu.name) for gpu in visible_gpus()] == [(i, f"Card {n}") for i, n in enumerate(cards_seen)]


def titles():
    sample = Sample(at_s=1, cpu_percent=5, memory_used_bytes=1, gpus=visible_gpus())
    return [chart.layout.title.text for chart in telemetry([sample])]


def test_an_unsupported_reading_is_absent_not_zero():
    assert (visible_gpus()[0].power_w, visible_gpus()[0].utilisation_percent) == (None, 0)
    assert titles() == ["GPU utilisation, %", "GPU memory, GB", "GPU temperature, °C"]


def test_without_a_driver_cpu_and_memory_are_shown(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", refusing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    assert titles() == ["CPU, %", "Memory in use, GB"]


def test_only_a_chosen_busy_gpu_is_warned_of():
    assert busy_warning([0, 1]) is None
    assert busy_warning([]).startswith("GPU 2 (Card 2): already in use")
