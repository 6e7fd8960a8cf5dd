"""NVML's answers are made up here. `make test-gpu` holds the real ones against nvidia-smi."""

import pytest

from dflash_core.hardware.gpus import visible_gpus
from dflash_core.hardware.telemetry import Sample, busy_warning, samples
from dflash_lens.app.charts.benchmark import telemetry


@pytest.fixture(autouse=True)
def three_cards_of_which_the_last_is_busy(gpus):
    gpus({}, {}, {"used_gib": 72})


@pytest.mark.parametrize(("visible", "cards_seen"), [("2,0", [2, 0]), ("", []), ("1,7,0", [1]), ("GPU-1a", [1])])
def test_cuda_visible_devices_is_honoured(monkeypatch, visible, cards_seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(gpu.index, gpu.name) for gpu in visible_gpus()] == [(i, f"Card {n}") for i, n in enumerate(cards_seen)]


@pytest.mark.parametrize("visible", [None, "0,1,2", "GPU-0abc,GPU-1abc,GPU-2abc"])
@pytest.mark.parametrize("fault", ["handle", "uuid", "name"])
def test_a_card_that_cannot_be_read_hides_no_other(gpus, monkeypatch, fault, visible):
    gpus({}, {"fault": fault}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible) if visible else monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert [(gpu.index, gpu.name) for gpu in visible_gpus()] == [(0, "Card 0"), (2, "Card 2")]


def test_a_run_is_sampled_on_its_own_cards_under_the_numbers_that_the_user_knows(monkeypatch):
    used = visible_gpus()[1:2]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert [(gpu.index, gpu.name) for gpu in next(samples(used)).gpus] == [(1, "Card 1")]


def titles():
    sample = Sample(at_s=1, cpu_percent=5, memory_used_bytes=1, gpus=visible_gpus())
    return [chart.layout.title.text for chart in telemetry([sample])]


def test_an_unsupported_reading_is_absent_not_zero():
    assert (visible_gpus()[0].power_w, visible_gpus()[0].utilisation_percent) == (None, 0)
    assert titles() == ["GPU utilisation, %", "GPU memory, GB", "GPU temperature, °C"]


def test_without_a_driver_cpu_and_memory_are_shown(gpus):
    gpus()
    assert titles() == ["CPU, %", "Memory in use, GB"]


def test_only_a_chosen_busy_gpu_is_warned_of():
    assert busy_warning([0, 1]) is None
    assert busy_warning([]).startswith("GPU 2 (Card 2): already in use")
