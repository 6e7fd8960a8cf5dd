"""Published pairs, as full-size sparse files."""

import json

import pytest

from dflash_core.api import generate_config, open_pair
from dflash_core.families.base.fields import SIZES
from dflash_core.families.dflash.fields import DFLASH2_SIZES
from dflash_core.families.registry import stated_config
from dflash_core.pair.pair import open_model
from dflash_core.target.layer_types import FULL, LINEAR, SLIDING
from dflash_core.target.target import read_target

DRAFTERS = {
    "qwen3.6-27b": ("dflash", 58, 1_730_213_120),
    "qwen3.6-27b-nvfp4-target": ("dflash", 58, 1_730_213_120),
    "qwen3-4b-b16": ("dflash", 58, 537_427_200),
    "qwen3.5-4b-v1": ("dflash", 58, 537_427_200),
    "qwen3-8b-b16": ("dflash", 58, 1_048_626_432),
    "llama3.1-8b": ("dflash", 58, 1_048_626_432),
    "qwen3.5-4b-v2": ("dflash", 69, 634_425_856),
    "gpt-oss-20b": ("dflash", 123, 784_767_104),
    "muse-glimmer-30b-assistant": ("dflash", 58, 2_555_985_152),
    "qwen3.8-27b-dflash2": ("dflash2", 81, 1_924_404_480),
    "qwen3.8-27b-dflash2-w4a16": ("dflash2", 153, 1_924_404_480),
    "redhat-gemma4-31b-speculators": ("dflash", 62, 4_120_871_680),
    "laguna-s-2.1": ("laguna", 69, 1_114_977_792),
}


def bare_pair(folder):
    return open_pair(str(folder / "drafter.safetensors"), str(folder / "target"))


@pytest.mark.parametrize("name", DRAFTERS)
def test_kind_and_figures(lens, published, name):
    found = lens("inspect", published(name) / "drafter.safetensors", "--json").json
    assert (found["kind"], len(found["tensors"]), found["parameters"]) == DRAFTERS[name]


def test_every_target_config_opens_with_its_sizes(reference):
    paths = list(reference.glob("pairs/*/target.config.json"))
    assert len(paths) > 10
    for path in paths:
        raw, target = json.loads(path.read_text()), read_target(open_model(str(path)))
        text = raw.get("text_config", raw)
        for name in {*SIZES, "vocab_size"} & {name for name, value in text.items() if value}:
            assert getattr(target, name) == text[name], (path, name)


@pytest.mark.parametrize("name", [name for name in DRAFTERS if not name.startswith(("laguna", "redhat"))])
def test_shapes_alone_give_every_size(published, reference, name):
    folder = published(name)
    target = folder / "target" if (folder / "target" / "config.json").exists() else published("qwen3.6-27b") / "target"
    config = generate_config(open_pair(str(folder / "drafter.safetensors"), str(target)), releases=())
    truth = stated_config(json.loads((folder / "published.json").read_text()))
    for field in (*SIZES, *DFLASH2_SIZES, "attention_bias"):
        assert config[field] == truth[field], field
    assert len(config["target_layer_ids"]) == len(truth["target_layer_ids"])


def test_the_flagship_pair_from_its_bare_file(published):
    pair = bare_pair(published("qwen3.6-27b"))
    config, target = generate_config(pair), pair.target
    assert [config[name] for name in SIZES] == [5120, 17408, 5, 32, 8, 128]
    assert (target.num_attention_heads, target.num_key_value_heads, target.head_dim) == (24, 4, 256)
    assert target.checkpoint.parameters == 27_781_427_952
    assert (target.layer_types.count(FULL), target.layer_types.count(LINEAR)) == (16, 48)
    assert config.document["rope_parameters"] == {"rope_type": "default", "rope_theta": 10_000_000}
    assert "partial_rotary" not in str(config.settings)
    hidden = {"target_layer_ids": [1, 16, 31, 46, 61], "mask_token_id": 248070, "layer_types": [SLIDING] * 4 + [FULL]}
    for name, value in hidden.items():
        assert (config[name], name in config.guessed) == (value, True)
        assert "release" in config.origins[name].evidence
    assert generate_config(pair, releases=())["target_layer_ids"] == [1, 16, 31, 46, 61]


def test_the_shapes_example_is_the_published_listing(published):
    pair = bare_pair(published("qwen3.6-27b"))
    for real, example in ((pair.drafter, "qwen3.6-27b-drafter"), (pair.target, "qwen3.6-27b")):
        shapes = {tensor.name: tensor.shape for tensor in open_model(f"example:{example}").tensors}
        assert shapes == {tensor.name: tensor.shape for tensor in real.checkpoint.tensors}
