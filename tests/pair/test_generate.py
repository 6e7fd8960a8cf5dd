import json

import pytest

from dflash_core.api import generate_config, open_pair
from dflash_core.errors import InputError
from dflash_core.families.base.generate import guesses
from dflash_core.origins import Origin
from dflash_core.pair import examples
from dflash_core.pair.generate import corrections
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support.files import PADDING_ROW, VOCABULARY, make_target, write_json


@pytest.fixture
def config(drafter, target):
    return generate_config(open_pair(str(drafter), str(target)))


@pytest.mark.parametrize(
    ("name", "value", "origin"),
    [
        ("num_attention_heads", 8, Origin.WEIGHTS),
        ("num_key_value_heads", 2, Origin.WEIGHTS),
        ("head_dim", 16, Origin.WEIGHTS),
        ("intermediate_size", 96, Origin.WEIGHTS),
        ("num_hidden_layers", 2, Origin.WEIGHTS),
        ("vocab_size", VOCABULARY, Origin.TARGET),
        ("num_target_layers", 12, Origin.TARGET),
        ("target_layer_ids", [1, 5, 9], Origin.GUESS),
        ("mask_token_id", PADDING_ROW, Origin.GUESS),
        ("rope_theta", 5_000_000, Origin.GUESS),
        ("layer_types", [FULL, FULL], Origin.GUESS),
    ],
)
def test_every_value_of_a_bare_file_knows_where_it_came_from(config, name, value, origin):
    assert (config[name], config.origins[name].origin) == (value, origin)


def test_evidence_shows_the_arithmetic(config):
    assert config.origins["num_attention_heads"].evidence == "q_proj [128, 64] ÷ head_dim 16 = 8"


@pytest.mark.parametrize("rows", [PADDING_ROW, 900, 1])
def test_every_guessed_mask_token_is_inside_the_embedding(drafter, tmp_path, rows):
    pair = open_pair(str(drafter), str(make_target(tmp_path / "small", vocab_size=rows)))
    assert all(0 <= guess.value < rows for guess in guesses(pair.drafter, pair.target)["mask_token_id"])


def test_the_weights_overrule_the_file_and_unknown_keys_stay(config, drafter, target):
    own = config.with_values({"head_dim": 32, "block_size": 8, "trainer.run": "a", "dflash_config.mine": 1}).document
    write_json(drafter.with_name("config.json"), own)
    pair = open_pair(str(drafter), str(target))
    mended = generate_config(pair)
    assert (mended["head_dim"], mended["block_size"], mended.origins["block_size"].origin) == (16, 8, Origin.EDITED)
    assert (mended.document["trainer"], mended.document["dflash_config"]["mine"]) == ({"run": "a"}, 1)
    assert corrections(pair, mended) == ["head_dim is 16: q_norm [16]; the drafter's config says 32."]
    assert generate_config(open_pair(str(drafter), str(target), bare=True))["block_size"] == 16


def test_an_edit_reaches_every_place_that_an_engine_reads(config):
    edits = {"rope_theta": "1e7", "block_size": 8, "layer_types": [SLIDING, FULL], "sliding_window": 64}
    document = config.with_values(edits).document
    assert document["rope_theta"] == document["rope_parameters"]["rope_theta"] == 10_000_000
    assert document["block_size"] == document["dflash_config"]["block_size"] == 8
    assert document["use_sliding_window"] is True


def test_a_raw_edit_of_one_spelling_is_followed_by_the_others(config):
    edited = config.with_document(config.document | {"block_size": 4})
    assert edited.document["dflash_config"]["block_size"] == 4
    assert [name for name, source in edited.origins.items() if source.origin is Origin.EDITED] == ["block_size"]


def test_an_impossible_edit_is_refused(config):
    with pytest.raises(InputError, match='block_size cannot be "many"'):
        config.with_values({"block_size": "many"})


def test_the_shapes_example_has_the_real_sizes_and_a_releases_guesses():
    pair = open_pair(examples.SHAPES_DRAFTER, examples.SHAPES_TARGET)
    config = generate_config(pair)
    assert (pair.drafter.checkpoint.parameters, pair.target.checkpoint.parameters) == (1_730_213_120, 27_781_427_952)
    assert "no weights" in pair.drafter.checkpoint.why_unrunnable
    assert (config["mask_token_id"], config["layer_types"]) == (248070, [SLIDING] * 4 + [FULL])
    assert config.origins["mask_token_id"].origin is Origin.GUESS
    assert "release" in config.origins["mask_token_id"].evidence


def test_the_demo_opens_with_its_true_config_which_the_formula_misses(demo_target):
    pair, bare = (open_pair(examples.DEMO_DRAFTER, str(demo_target), bare=bare) for bare in (False, True))
    assert generate_config(pair)["target_layer_ids"] == [6, 15, 22, 28]
    assert generate_config(bare)["target_layer_ids"] == [1, 10, 18, 27]
    assert bare.drafter.family.releases(bare.drafter, bare.target) == []
    assert (examples.DEMO_FOLDER / "model.safetensors").stat().st_size <= 12_000_000


def test_numbers_written_as_text_or_with_a_point_come_out_as_transformers_takes_them(lens, drafter, target, tmp_path):
    from transformers import Qwen3Config

    scaling = {"rope_type": "yarn", "factor": "4.5", "original_max_position_embeddings": "1024"}
    typed = {"eos_token_id": [3.0, "4"], "max_window_layers": 2.0, "initializer_range": "1", "use_cache": "true"}
    (file := tmp_path / "typed.json").write_text(json.dumps(typed | {"rope_scaling": scaling}))
    arguments = [drafter, "--target", target, "--config", file]
    found = lens("check", *arguments, "--json").json["findings"]
    assert {f["field"] for f in found if "is written as" in f["message"]} == {*typed, "rope_scaling"}
    parsed = Qwen3Config(**lens("config", *arguments).json)
    assert [getattr(parsed, name) for name in typed] == [[3, 4], 2, 1.0, True]
    assert parsed.rope_parameters["factor"] == 4.5
