"""Llama 3's RoPE scaling in an EAGLE-3 GGUF."""

import json

import gguf
import numpy as np
import pytest
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tests.support.families import LLAMA3, family_drafter
from tests.support.ggufs import rewritten


@pytest.fixture
def scaled(lens, tiny_ggufs, tmp_path):
    source = family_drafter(tmp_path / "drafter", tiny_ggufs.target, "eagle3 normed taps")
    edit = ["--set", f"rope_scaling={json.dumps(LLAMA3)}", "--format", "gguf", "-o", tmp_path / "ours.gguf"]
    outcome = lens("export", source, "--target", tiny_ggufs.target, *edit)
    assert outcome.status == 0 and "plain RoPE" not in outcome.err
    return tmp_path / "ours.gguf"


def test_the_factors_are_those_of_transformers(scaled):
    (stored,) = [each.data for each in gguf.GGUFReader(scaled).tensors if each.name == "rope_freqs.weight"]
    config = LlamaConfig(head_dim=32, rope_parameters=LLAMA3 | {"rope_theta": 1e4})
    frequencies = ROPE_INIT_FUNCTIONS["llama3"](config, "cpu")[0].numpy()
    assert stored == pytest.approx(1e4 ** -(np.arange(16) / 16) / frequencies, rel=1e-5) and len(set(stored)) > 3


def test_a_converters_file_opens_with_its_scaling_and_goes_back_to_safetensors(lens, scaled, tiny_ggufs, tmp_path):
    pair = [rewritten(scaled, tmp_path / "theirs.gguf"), "--target", tiny_ggufs.target]
    assert lens("check", *pair, "--json").json["verdicts"]["llamacpp"] == "Loads"
    assert lens("export", *pair, "-o", tmp_path / "back").status == 0
    config = json.loads((tmp_path / "back/config.json").read_text())
    assert config["rope_scaling"].items() >= LLAMA3.items() and config["norm_before_fc"]
    assert "All 1" in lens("check", tmp_path / "back", "--target", tiny_ggufs.target_folder).out


def test_a_file_that_lost_the_tensor_or_has_other_factors_is_not_taken_for_it(lens, scaled, tiny_ggufs, tmp_path):
    lost = rewritten(scaled, tmp_path / "lost.gguf", tensors={"rope_freqs.weight": None}, keep_record=True)
    assert "warning: rope_scaling" in lens("check", lost, "--target", tiny_ggufs.target).out
    other = rewritten(scaled, tmp_path / "other.gguf", tensors={"rope_freqs.weight": np.arange(16, 0, -1, "f4")})
    assert lens("config", other, "--target", tiny_ggufs.target).json["rope_scaling"]["rope_type"] == "rope_freqs"
    assert lens("bench", other, "--target", tiny_ggufs.target, "--limit", 1).status != 0
