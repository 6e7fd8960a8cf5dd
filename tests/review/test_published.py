"""The review on published configs, right and broken."""

import json

import pytest

from tests.support.files import write_json

SOUND = (
    "qwen3-4b-b16", "qwen3-8b-b16", "qwen3.5-4b-v1", "qwen3.5-4b-v2", "qwen3.6-27b", "qwen3.6-27b-nvfp4-target",
    "qwen3.8-27b-dflash2", "llama3.1-8b",
)  # fmt: skip


@pytest.fixture
def check(lens, published):
    def findings(name, config=None, target=None):
        folder = published(name)
        config = config or folder / "published.json"
        drafter = folder / "drafter.safetensors" if (folder / "drafter.safetensors").exists() else config
        done = lens("check", drafter, "--target", published(target or name) / "target", "--config", config, "--json")
        return [finding for finding in done.json["findings"] if finding["severity"] != "note"]

    return findings


@pytest.mark.parametrize("name", SOUND)
def test_no_error_on_a_published_config(check, name):
    assert [finding for finding in check(name) if finding["severity"] == "error"] == []


def test_no_warning_on_the_flagship(check):
    assert check("qwen3.6-27b") == []


def test_the_hand_written_config_is_caught_on_all_three_fields(check, published, tmp_path):
    config = json.loads((published("qwen3.6-27b") / "published.json").read_text())
    config["dflash_config"] |= {"target_layer_ids": [1, 17, 33, 49, 63], "mask_token_id": 248064}
    config["layer_types"] = ["full_attention"] * 5
    suggested = {f["field"]: f["suggested"] for f in check("qwen3.6-27b", write_json(tmp_path / "mine.json", config))}
    assert suggested["target_layer_ids"] == [1, 16, 31, 46, 61]
    assert suggested["mask_token_id"] == 248070
    assert suggested["layer_types"] == ["sliding_attention"] * 4 + ["full_attention"]


@pytest.mark.parametrize(
    ("name", "target", "fields"),
    [
        ("qwen3-4b-b16", "qwen3.5-4b-v2", {"num_target_layers", "vocab_size", "target_layer_ids"}),
        ("faulty-qwen3.6-35b-a3b-partial-rotary", None, {"partial_rotary_factor"}),
        ("qwen3.6-27b-nvfp4-target", None, {"lm_head.weight"}),
        ("qwen3.8-27b-dflash2-w4a16", "qwen3.8-27b-dflash2", {"quantization_config"}),
    ],
)
def test_reported_faults(check, name, target, fields):
    assert fields <= {finding["field"] for finding in check(name, target=target)}
