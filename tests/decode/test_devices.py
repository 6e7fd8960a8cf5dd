"""What differs on an accelerator, as far as a CPU can show it."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from dflash_core.decode import machine
from dflash_core.decode.attention import folded_attention
from dflash_core.decode.delta_rule import ClosedForm, FusedChain
from dflash_core.decode.placement import device_map, memory_limits
from dflash_core.decode.target import TargetModel
from scripts.reporter import MemoryReporter
from tests.conftest import ROOT
from tests.support.tiny import tiny_model


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretend")
    environment = os.environ | {"USE_HUB_KERNELS": "0", "DFLASH_LENS_HOME": str(folder / "home")}
    command = [sys.executable, "-m", "tests.support.on_pretend_devices", folder]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("job", ["chain and tree", "sampling", "replay", "calibration"])
def test_no_devices_are_mixed_and_a_step_reads_once(outcomes, job, devices):
    assert {found for case, found in outcomes.items() if case.startswith(job) and case.endswith(f"on {devices}")} == {
        "ok"
    }


def test_planted_faults_are_caught(outcomes):
    assert outcomes["planted: a tensor left on the first device"].startswith("MixedDevicesError")
    assert "read from the device 3 times" in outcomes["planted: a second read"]


def test_query_heads_folded_into_their_key_head_attend_as_before():
    queries, keys, values = torch.randn(2, 6, 5, 8), torch.randn(2, 2, 9, 8), torch.randn(2, 2, 9, 8)
    mask = (torch.rand(2, 1, 5, 9) > 0.5).index_fill(3, torch.tensor(0), True)
    expected = scaled_dot_product_attention(queries, keys, values, mask, scale=0.2, enable_gqa=True)
    torch.testing.assert_close(folded_attention(queries, keys, values, mask, 0.2), expected)


def test_cudnn_attention_is_switched_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    machine.compute_device()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("family", "device", "rule", "named", "is_warned_of"),
    [
        ("qwen3.5", "cuda", ClosedForm(), "PyTorch, without", True),
        ("qwen3.5", "cuda", FusedChain(print), "flash-linear-attention for", False),
        ("qwen3.5", "cpu", ClosedForm(), "PyTorch, without", False),
        ("llama", "cuda", ClosedForm(), "PyTorch", False),
    ],
)
def test_only_a_hybrid_on_a_gpu_without_its_kernels_is_warned_of(
    monkeypatch, family, device, rule, named, is_warned_of
):
    monkeypatch.setattr(machine, "compute_device", lambda: torch.device(device))
    monkeypatch.setattr(machine, "chain_rule", lambda _: rule)
    machine.report_kernels(TargetModel(tiny_model(family)), reporter := MemoryReporter())
    assert reporter.facts.kernels.startswith(named)
    assert reporter.notes == [machine.SLOW_PATH_WARNING] * is_warned_of


@pytest.mark.parametrize("family", ["llama", "qwen3.5 multimodal"])
def test_a_device_map_places_each_weight_once_and_only_later_layers_elsewhere(family):
    model = tiny_model(family)
    placed = device_map(model, [1, 3], ["first", "second"])
    for name in model.state_dict():
        owners = [device for module, device in placed.items() if f"{name}.".startswith(f"{module}.")]
        assert owners == ["second" if ".layers." in name and ".layers.0." not in name else "first"], name


def test_unified_memory_is_offered_to_accelerate_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(is_integrated=True))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    assert memory_limits(torch.device("cuda")) == {0: 800}
