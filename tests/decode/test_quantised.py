"""A quantised target runs rightly or is refused."""

import pytest
import torch
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from dflash_core.api import InputError
from dflash_core.decode import load_target as loading
from dflash_core.decode.speculation import Speculation
from dflash_core.engines.registry import REPLAY
from dflash_core.pair.pair import open_model
from dflash_core.store import runs
from dflash_core.target.quantisation import TRANSFORMERS_METHODS
from tests.support.files import write_json
from tests.support.tiny import (
    BLOCK_FP8,
    decoded,
    generated,
    save_target,
    store_in_fp8,
    tiny_model,
    tiny_pair,
    tiny_proposer,
)

MODELOPT = {"quant_method": "modelopt", "quant_algo": "FP8"}


def load(folder):
    return loading.load_target(open_model(str(folder)), torch.float32, lambda *_: None)[0]


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5 multimodal"])
def test_an_fp8_target_runs_with_its_scales(family, tmp_path):
    model = tiny_model(family)
    meant = store_in_fp8(save_target(model, tmp_path), BLOCK_FP8, "weight_scale_inv")
    assert not model.load_state_dict(meant, strict=False).unexpected_keys
    target = load(tmp_path)
    assert decoded(target, [4, 5], 12, Speculation(tiny_proposer(target), 4)) == generated(model, [4, 5], 12)


@pytest.mark.parametrize("command", [["bench"], ["bench", "--engine", "replay"], ["calibrate"]])
@pytest.mark.parametrize(
    ("settings", "beside", "cause"),
    [
        (MODELOPT, None, "quantised with modelopt. Benchmark it on vLLM or SGLang"),
        (None, {"quantization": {"quant_algo": "FP8"}}, "quantised with modelopt. Benchmark it on vLLM or SGLang"),
        ({"quant_method": "home_made"}, None, "quantised with home_made. Use the unquantised target"),
        (None, None, "names no quant_method"),
    ],
)
def test_scales_that_would_be_dropped_are_refused_from_the_headers(lens, tmp_path, command, settings, beside, cause):
    pair = tiny_pair(tmp_path, "qwen3")
    store_in_fp8(tmp_path / "target", settings)
    if beside:
        write_json(tmp_path / "target" / "hf_quant_config.json", beside)
    outcome = lens(*command, pair.drafter.checkpoint.location, "--target", tmp_path / "target")
    assert (outcome.status, cause in outcome.err, runs.recent_runs()) == (2, True, []), outcome.err


def test_a_method_whose_package_is_missing_is_refused_before_the_weights_are_read(tmp_path):
    store_in_fp8(save_target(tiny_model("qwen3"), tmp_path), {"quant_method": "quark"})
    with (
        pytest.raises(InputError, match=r"quark, which transformers cannot load here.*vLLM or SGLang"),
        REPLAY.suggesting_alternatives(),
    ):
        loading.require_loadable_target(open_model(str(tmp_path)))


def test_scales_dropped_in_spite_of_that_are_noticed(tmp_path, monkeypatch):
    store_in_fp8(save_target(tiny_model("qwen3"), tmp_path), MODELOPT)
    monkeypatch.setattr(loading, "require_loadable_target", lambda *_, **__: None)
    with pytest.raises(InputError, match="without the scales"):
        load(tmp_path)


def test_the_methods_that_we_let_through_are_ones_that_transformers_knows():
    assert TRANSFORMERS_METHODS - {name.removesuffix("_4bit") for name in AUTO_QUANTIZER_MAPPING} == set()
