import json

import pytest

from dflash_core import api
from dflash_core.families.base.fields import SIZES
from dflash_core.families.dflash.guesses import published_releases

TARGET = "example:qwen3.6-27b"
HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")


@pytest.fixture
def other_target(tmp_path):
    sizes = dict(zip(SIZES, (3072, 8192, 28, 24, 8, 96), strict=True))
    (path := tmp_path / "target.json").write_text(
        json.dumps(sizes | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 32000})
    )
    return path


def test_the_27b_gets_its_releases_sizes_and_every_command_counts_them_alike(lens, tmp_path):
    outcome = lens("config", "--target", TARGET)
    assert [outcome.json[name] for name in HEADS] == [32, 8, 128] and "dflash_lens_origins" not in outcome.json
    assert "1,730,213,120 parameters" in outcome.err and "as in z-lab's drafter" in outcome.err
    assert outcome.json["dflash_config"]["target_layer_ids"] == published_releases()[0].settings["target_layer_ids"]
    (path := tmp_path / "config.json").write_text(outcome.out)
    assert lens("inspect", path, "--json").json["parameters"] == 1_730_213_120
    assert "1,730,213,120" in lens("inspect", path).out and "1730213120" in lens("compare", path, TARGET, "--json").out


@pytest.mark.parametrize("family", ["dflash", "dspark", "eagle3"])
@pytest.mark.parametrize("layout", ["specforge", "speculators"])
def test_no_layout_draws_a_warning_or_has_the_targets_heads(lens, other_target, tmp_path, family, layout):
    outcome = lens("config", "--target", other_target, "--family", family, "--format", layout)
    (path := tmp_path / "config.json").write_text(outcome.out)
    pair = api.open_pair(str(path), str(other_target))
    assert [each.message for each in api.review_config(pair) if each.severity != "note"] == []
    config = api.generate_config(pair)
    assert ([config[name] for name in HEADS], config.family.method) == ([32, 8, 128], family)


def test_a_config_made_from_six_sizes_draws_no_warning(lens, tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps({n: published_releases()[0].drafter[n] for n in SIZES}))
    path.write_text(lens("config", path, "--target", TARGET).out)
    assert {each["severity"] for each in lens("check", path, "--target", TARGET, "--json").json["findings"]} == {"note"}


def test_layers_taps_and_a_budget_are_kept():
    chosen = api.config_to_train(TARGET, layers=2, taps=3, values={"block_size": 8})
    assert (chosen.config["num_hidden_layers"], len(chosen.config["target_layer_ids"])) == (2, 3)
    assert chosen.config["block_size"] == 8 and chosen.reasons["block_size"] == "your choice"
    assert chosen.memory_bytes["training"] > 8 * chosen.memory_bytes["weights"] == 16 * chosen.parameters
    for budget, layers in (("1,730,213,120", 5), ("1.73b", 4), (3 * 10**8, 1)):
        assert api.config_to_train(TARGET, parameters=budget).config["num_hidden_layers"] == layers
    narrowed = api.config_to_train(TARGET, layers=5, parameters="1B")
    assert 1e9 - 5 * 3 * 5120 * 64 < narrowed.parameters <= 1e9 and narrowed.config["num_hidden_layers"] == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--parameters", "1M"], "too small"),
        (["--parameters", "lots"], "such as 500M"),
        (["--taps", 65], "has 64 layers"),
        (["--layers", 0], "at least 1"),
        (["--family", "medusa"], "eagle3"),
        (["--family", "eagle3", "--layers", 2], "one layer"),
        (["--format", "gguf"], "there is none"),
        (["example:qwen3.6-27b-drafter", "--layers", 2], "leave the drafter out"),
        (["--target", "example:demo"], "itself a drafter"),
    ],
)
def test_what_cannot_be_is_refused(lens, flags, cause):
    outcome = lens("config", "--target", TARGET, *flags)
    assert (outcome.status, outcome.out) == (2, "") and cause in outcome.err, outcome.err
