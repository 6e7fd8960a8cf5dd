"""Each kind of fault, its severity, and the value that mends it."""

from unittest.mock import patch

import pytest

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.config.config import config_of_file
from dflash_core.families.base.rule_input import rule
from dflash_core.families.engines import REVIEWED_ENGINES
from dflash_core.finding import WARNING, Finding
from dflash_core.origins import Origin, Provenance
from dflash_core.parsing.dotted import drop, put
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import fixed
from dflash_core.review.verdict import for_engine, verdicts
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support import files
from tests.support.files import drafter_shapes, make_drafter, make_target, target_shapes, write_json
from tests.support.values import this_pair

IDS, MASK = "dflash_config.target_layer_ids", "dflash_config.mask_token_id"
ROPE = "rope_parameters"
COPIED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 32}
USUAL, PLAIN = [1, 5, 9], drafter_shapes()


@pytest.fixture
def pair(drafter, target):
    return open_pair(str(drafter), str(target))


def written_by_hand(pair, changes):
    """None removes a key."""
    document = generate_config(pair).document
    for path, value in changes.items():
        drop(document, path) if value is None else put(document, path, value)
    return config_of_file(JsonFile("config.json", document))


def faults(pair, config=None):
    return [finding for finding in review_config(pair, config) if finding.severity != "note"]


def test_the_generated_config_is_clean_for_every_engine(pair):
    assert [verdict.summary for verdict in verdicts(review_config(pair))] == ["Loads"] * 4


@pytest.mark.parametrize(
    ("changes", "field", "severity", "suggested", "words"),
    [
        ({"intermediate_size": 128}, "intermediate_size", "error", 96, "gate_proj [96, 64]"),
        ({"head_dim": None}, "head_dim", "error", 16, "leaves it out, which means 128"),
        (COPIED_HEADS, "num_attention_heads", "error", 8, "4/1/32, are copied from the target"),
        ({"attention_bias": True}, "attention_bias", "error", False, "no bias tensors"),
        ({"dflash_config.attention_sink_bias": True}, "attention_sink_bias", "error", False, "have none"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "architectures", "warning", ["DFlashDraftModel"], "DFlash drafter"),
        ({IDS: None}, "target_layer_ids", "error", USUAL, "3 taps, but not which"),
        ({"eagle_aux_hidden_state_layer_ids": USUAL}, "target_layer_ids", "warning", USUAL, "one higher"),
        ({IDS: None, "target_layer_ids": USUAL}, "target_layer_ids", "warning", USUAL, "where every engine looks"),
        ({MASK: None}, "mask_token_id", "error", files.PADDING_ROW, "no mask token"),
        ({MASK: 1000}, "mask_token_id", "error", files.PADDING_ROW, "outside the target's embedding"),
        ({MASK: files.EOS}, "mask_token_id", "warning", files.PADDING_ROW, "<|end|>, the EOS token"),
        ({MASK: files.TURN}, "mask_token_id", "warning", files.PADDING_ROW, "chat template uses"),
        ({MASK: files.THINK}, "mask_token_id", "warning", files.PADDING_ROW, "not a special token"),
        ({MASK: 17}, "mask_token_id", "warning", files.PADDING_ROW, "ordinary token"),
        ({"eos_token_id": 3.0}, "eos_token_id", "error", 3, "written as 3.0"),
        ({"attention_dropout": "0.0"}, "attention_dropout", "error", 0.0, 'written as "0.0"'),
        ({MASK: "984"}, "mask_token_id", "error", 984, 'written as "984"'),
        ({"sliding_window": 512, "layer_types": None}, "sliding_window", "warning", 512, "has no effect"),
        ({"layer_types": [SLIDING, FULL]}, "sliding_window", "error", 2048, "no sliding_window"),
        ({"layer_types": [SLIDING] * 2, "sliding_window": 9}, "use_sliding_window", "error", True, "drops the window"),
        ({"layer_types": [FULL] * 3}, "layer_types", "error", [FULL] * 2, "3 entries for 2 layers"),
        ({"dflash_config.causal": True}, "is_causal", "warning", True, "where every engine looks"),
        ({"rope_theta": None, ROPE: None}, "rope_theta", "warning", 5_000_000, "silently uses 10000"),
        ({"rope_theta": 1e6, ROPE: None}, "rope_theta", "warning", 5_000_000, "the target's is 5e+06"),
        ({"rope_theta": 1e6}, "rope_theta", "warning", 5_000_000, "contradicts itself"),
        ({f"{ROPE}.partial_rotary_factor": 0.25}, "partial_rotary_factor", "warning", 1, "4 of 16 dimensions"),
        ({f"{ROPE}.mrope_section": [2, 3, 3]}, "mrope_section", "warning", None, "inherited"),
        ({"block_size": 8}, "block_size", "warning", 16, "contradicts itself"),
        ({"num_target_layers": None}, "num_target_layers", "warning", 12, "at the top level"),
        ({"num_target_layers": 36}, "num_target_layers", "error", 12, "right target"),
        ({"vocab_size": 992}, "vocab_size", "error", 1000, "padding included"),
        ({"draft_vocab_size": 100}, "draft_vocab_size", "error", None, "no lm_head"),
        ({"dtype": "float16"}, "dtype", "warning", "bfloat16", "float16"),
        ({"max_position_embeddings": 512}, "max_position_embeddings", "warning", 4096, "allows 512"),
        ({"is_casual": True, "partial_rotary_factr": 1}, "partial_rotary_factor", "warning", 1, "meant"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_found_and_its_fix_mends_it(pair, changes, field, severity, suggested, words):
    config = written_by_hand(pair, changes)
    finding = next(finding for finding in faults(pair, config) if finding.field == field)
    assert (finding.severity, finding.suggested) == (severity, suggested)
    assert words in finding.message
    assert finding.consequence
    assert faults(pair, fixed(config, finding)) == []


@pytest.mark.parametrize(
    ("ids", "severity", "likelier", "words"),
    [
        ([1, 5], "error", None, "fc takes 3"),
        ([1, 5, 12], "error", None, "Out of range: [12]"),
        ([9, 5, 1], "warning", None, "increasing order"),
        ([1, 5, 5], "warning", None, "repeats"),
        ([1, 5, 11], "warning", None, "the target's last"),
        ([2, 6, 10], "warning", USUAL, "shifted by one"),
        ([0, 4, 8], "warning", USUAL, "shifted by one"),
        ("early", "error", None, "must be"),
    ],
)
def test_no_fix_replaces_stated_layer_ids(pair, ids, severity, likelier, words):
    found = faults(pair, written_by_hand(pair, {IDS: ids}))
    assert (found[0].severity, found[0].suggested, words in found[0].message) == (severity, likelier, True)
    assert not any(finding.fix for finding in found)


def test_a_fix_that_would_stop_another_engine_is_not_offered(pair):
    @rule(knows=REVIEWED_ENGINES)
    def gives_advice(given):
        if given.config["max_position_embeddings"] == 4096:
            for fix in ({"max_position_embeddings": 8192, "hidden_act": "gelu"}, {"block_size": 8}):
                yield Finding(WARNING, "bad", f"Try {fix}.", "", fix, engines=("llamacpp",))
            yield Finding(WARNING, "good", "Raise it.", "", {"max_position_embeddings": 8192}, engines=("llamacpp",))

    with patch.object(pair.drafter.family, "rules", (*pair.drafter.family.rules, gives_advice)):
        assert [(each.field, bool(each.fix)) for each in faults(pair)] == [
            ("bad", False),
            ("bad", False),
            ("good", True),
        ]


@pytest.mark.parametrize(("mask", "words"), [(files.SPARE, "<|box|>, an unused special"), (990, "a padding row")])
def test_an_unused_token_is_a_normal_mask(pair, mask, words):
    findings = review_config(pair, written_by_hand(pair, {MASK: mask}))
    assert [(f.severity, words in f.message) for f in findings if f.field == "mask_token_id"] == [("note", True)]


def test_heads_like_the_targets_are_fine_where_the_weights_agree(tmp_path, target):
    assert faults(open_pair(str(make_drafter(tmp_path, drafter_shapes(heads=(4, 1, 32)))), str(target))) == []


@pytest.mark.parametrize(
    ("is_causal", "masks"),
    [
        (None, "layer 0: a window of 9, causal within the block; layer 1: all context, both ways"),
        (False, "layer 0: a window of 9, both ways within the block; layer 1: all context, both ways"),
    ],
)
def test_each_layers_effective_mask_is_stated(pair, is_causal, masks):
    edits = {"layer_types": [SLIDING, FULL], "sliding_window": 9, "is_causal": is_causal}
    assert any(masks in finding.message for finding in review_config(pair, generate_config(pair).with_values(edits)))


def test_anchor_first_is_an_error_for_vllm_alone(pair):
    findings = faults(pair, generate_config(pair).with_values({"sample_from_anchor": True}))
    assert "a block of 16 gives 16 drafts" in findings[0].message
    assert [for_engine(findings, engine)[0].severity for engine in ("vllm", "sglang")] == ["error", "warning"]


def test_convention_does_not_argue_with_a_measurement(pair):
    measured = {"target_layer_ids": Provenance(Origin.MEASURED, "", measured_on=this_pair(pair))}
    assert faults(pair, generate_config(pair).with_values({"target_layer_ids": [2, 6, 10]}, measured)) == []


def without(name):
    return {other: shape for other, shape in PLAIN.items() if other != name}


@pytest.mark.parametrize(
    ("tensors", "field", "severity"),
    [
        (without("layers.1.mlp.up_proj.weight"), "layers.1.mlp.up_proj.weight", "error"),
        (PLAIN | {"layers.0.self_attn.g_proj.weight": [8, 64]}, "layers.0.self_attn.g_proj.weight", "error"),
        (PLAIN | {"layers.1.mlp.down_proj.weight": [64, 7]}, "layers.1.mlp.down_proj.weight", "error"),
        ({f"module.{name}": shape for name, shape in PLAIN.items()}, "module.fc.weight", "error"),
        (without("fc.weight") | {"encoder.fc.weight": [64, 192]}, "encoder.fc.weight", "warning"),
        (PLAIN | {"fc.weight": ("F8_E4M3", [64, 192]), "fc.weight_scale": [1]}, "quantization_config", "error"),
        (PLAIN | {"lm_head.weight": [100, 64], "d2t": ("I64", [100])}, "lm_head.weight", "warning"),
        (drafter_shapes(hidden=32), "hidden_size", "error"),
    ],
    ids=range(8),
)
def test_faults_of_the_weights(tmp_path, target, tensors, field, severity):
    pair = open_pair(str(make_drafter(tmp_path, tensors)), str(target))
    assert [(finding.field, finding.severity) for finding in faults(pair)] == [(field, severity)]


def test_a_reduced_head_without_its_map_is_an_error(tmp_path, target):
    pair = open_pair(str(make_drafter(tmp_path, PLAIN | {"lm_head.weight": [100, 64]})), str(target))
    assert {each.field: each.severity for each in faults(pair)} == {"d2t": "error", "lm_head.weight": "warning"}


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"dtype": "float16"}, "dtype"),
        ({"tensors": target_shapes() | {"lm_head.weight": ("F8_E4M3", [1000, 64])}}, "lm_head.weight"),
        ({"quantization_config": {"quant_method": "QuaRot"}}, "quantization_config"),
    ],
    ids=range(3),
)
def test_faults_of_the_target(drafter, tmp_path, changes, field):
    pair = open_pair(str(drafter), str(make_target(tmp_path / "other", **changes)))
    assert [(finding.field, finding.severity) for finding in faults(pair)] == [(field, "warning")]


def test_a_file_that_only_we_can_parse_is_an_error(pair, drafter, target):
    path = write_json(drafter.with_name("config.json"), generate_config(pair).document)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    pair = open_pair(str(drafter), str(target))
    assert [(f.severity, "byte-order mark" in f.message) for f in faults(pair)] == [("error", True)]
    assert faults(pair, generate_config(pair)) == []


def test_a_difference_from_a_release_names_it():
    pair = open_pair("example:qwen3.6-27b-drafter", "example:qwen3.6-27b")
    (finding,) = faults(pair, generate_config(pair).with_values({"sliding_window": 512}))
    assert (finding.severity, finding.suggested) == ("warning", 2048)
    assert "Qwen3.6-27B" in finding.message
    assert "Ignore this for a drafter that you trained yourself" in finding.message
