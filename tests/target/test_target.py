import pytest

from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from dflash_core.target.layer_types import FULL, LINEAR, SLIDING
from dflash_core.target.target import read_target
from tests.support.files import target_config, write_json

PER_LAYER_ROPE = {FULL: {"rope_theta": 1e6}, SLIDING: {"rope_theta": 1e4}}


@pytest.fixture
def read(tmp_path):
    return lambda config: read_target(open_model(str(write_json(tmp_path / "config.json", config))))


@pytest.mark.parametrize(
    ("changes", "field", "value"),
    [
        ({"head_dim": None}, "head_dim", 16),
        ({"hidden_size": "64"}, "hidden_size", 64),
        ({"rope_theta": "10000000"}, "rope_thetas", {"all": 10_000_000}),
        ({"rope_parameters": {"rope_theta": 1e7}}, "rope_thetas", {"all": 10_000_000}),
        ({"rope_parameters": PER_LAYER_ROPE}, "rope_thetas", {FULL: 1_000_000, SLIDING: 10_000}),
        ({"full_attention_interval": 4}, "layer_types", (LINEAR, LINEAR, LINEAR, FULL) * 3),
        ({"model_type": "gpt_oss", "sliding_window": 128}, "layer_types", (SLIDING, FULL) * 6),
        ({"sliding_window": 128, "use_sliding_window": False}, "sliding_window", None),
        ({"num_local_experts": 8}, "num_experts", 8),
        ({"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}, "head_dim", 192),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_configs_are_normalised(read, changes, field, value, nested):
    config = target_config(**changes)
    assert getattr(read({"model_type": "wrapper", "text_config": config} if nested else config), field) == value


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_size": None}, "does not state hidden_size"),
        ({"vocab_size": "1,000"}, "vocab_size is .* but must be a whole number"),
        ({"num_hidden_layers": 10**9}, "1 to 10,000"),
        ({"layer_types": [FULL]}, "1 entries for 12 layers"),
    ],
)
def test_a_value_that_cannot_be_read_is_named(read, changes, cause):
    with pytest.raises(InputError, match=cause):
        read(target_config(**changes))
