from dflash_core.api import generate_config, open_pair
from tests.support.files import write_json

DRAFTER, TARGET = "example:qwen3.6-27b-drafter", "example:qwen3.6-27b"


def rows_of(lens, a, b):
    return {row["field"]: row for row in lens("compare", a, b, "--json").json["rows"]}


def test_a_drafter_beside_its_target(lens):
    rows = rows_of(lens, DRAFTER, TARGET)
    expected = {
        "hidden_size": (5120, 5120),
        "num_attention_heads": (32, 24),
        "num_key_value_heads": (8, 4),
        "head_dim": (128, 256),
        "q_proj": ([4096, 5120], [12288, 5120]),
        "layer_types": ("unknown", "16 full, 48 linear"),
        "fc parameters": (131_072_000, 0),
        "embeddings parameters": (0, 248320 * 5120),
    }
    assert {name: (rows[name]["a"], rows[name]["b"]) for name in expected} == expected
    assert [name for name, row in rows.items() if row["rule"] == "must match"] == ["hidden_size", "vocab_size"]
    assert all(row["why"] for row in rows.values())
    assert rows["vision parameters"]["b"] > 0 < rows["MTP parameters"]["b"]


def test_heads_copied_from_the_target_show_before_training(lens, tmp_path):
    copied = {"num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256}
    planned = write_json(
        tmp_path / "plan.json", generate_config(open_pair(DRAFTER, TARGET)).with_values(copied).document
    )
    rows = rows_of(lens, DRAFTER, planned)
    expected = {
        "q_proj": ([4096, 5120], [6144, 5120], True),
        "k_proj": ([1024, 5120], [1024, 5120], False),
        "attention parameters a layer": (52_428_800, 73_400_320, True),
        "parameters": (1_730_213_120, 1_835_072_000, True),
    }
    assert {name: (rows[name]["a"], rows[name]["b"], rows[name]["differs"]) for name in expected} == expected
    checked = lens("check", planned, "--target", TARGET, "--json")
    finding = next(f for f in checked.json["findings"] if f["field"] == "num_attention_heads")
    assert (checked.status, finding["severity"], finding["suggested"]) == (0, "warning", 32)
