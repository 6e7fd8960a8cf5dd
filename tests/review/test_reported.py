"""Faults of the kinds that people reported, and sound drafters that look like faults."""

import json
import shlex

import pytest

from scripts.benchmarks.trainer_configs import changed_values
from tests.support.files import drafter_shapes, write_json
from tests.support.reported import (
    EAGLE3,
    EAGLE3_CONFIG,
    GEMMA4,
    GEMMA4_CONFIG,
    GEMMA4_TARGET,
    LATENT,
    LATENT_CONFIG,
    OWN_HEAD,
    reported_pair,
)

PLAIN = drafter_shapes()
MARKOV = {f"markov_head.markov_w{i}.weight": [1000, 4] for i in (1, 2)}


def faults(found):
    return [(each["severity"], each["field"]) for each in found["findings"] if each["severity"] != "note"]


def states(found):
    return [found["engines"][engine]["state"] for engine in ("vllm", "sglang", "llamacpp")]


@pytest.fixture
def case(lens, tmp_path):
    """Gives the review, and the generated config."""

    def run(tensors, config, **target):
        run.pair = reported_pair(tmp_path, tensors, config, **target)
        return lens("check", *run.pair, "--json").json, lens("config", *run.pair).json

    return run


def test_a_gemma4_dspark_is_sound_and_keeps_its_values(case):
    found, config = case(GEMMA4, GEMMA4_CONFIG, **GEMMA4_TARGET)
    assert (faults(found), states(found)) == ([], ["loads", "fails", "loads"])
    assert "no class Gemma4DSparkModel" in found["verdicts"]["sglang"]
    assert changed_values(GEMMA4_CONFIG, config) == []


def test_a_gemma4_dspark_is_held_to_the_sizes_of_its_full_layers(case):
    found, config = case(GEMMA4, GEMMA4_CONFIG | {"global_head_dim": 32}, **GEMMA4_TARGET)
    assert (faults(found), states(found)[0]) == ([("error", "head_dim")], "fails")
    assert (config["global_head_dim"], config["head_dim"]) == (64, 32)


def test_a_bare_gemma4_dspark_gets_its_own_class_and_a_plan_but_no_builtin_run(case, lens):
    found, config = case(GEMMA4, None, **GEMMA4_TARGET)
    assert (faults(found), config["architectures"], config["attention_k_eq_v"]) == ([], ["Gemma4DSparkModel"], True)
    assert '"method": "dspark"' in lens("plan", *case.pair, "--card", "H100").out
    assert "Gemma's layers" in lens("bench", *case.pair).err


@pytest.mark.parametrize(
    ("tensors", "config", "part"),
    [
        (LATENT, LATENT_CONFIG, "latent attention"),
        (
            PLAIN,
            {"architectures": ["NewDraftModel"], "num_target_layers": 7, "rope_parameters": {"a": {}}},
            "NewDraftModel",
        ),
        (PLAIN, {"architectures": ["DFlashDraftModel"], "use_gemma_norm": True, "head_dim": 1}, "use_gemma_norm"),
        (EAGLE3, EAGLE3_CONFIG | {"model_type": "phi3", "intermediate_size": 1}, "phi3"),
        (GEMMA4, GEMMA4_CONFIG | {"layer_types": ["sliding_attention"] * 2}, "layer_types"),
    ],
    ids=["latent attention", "a class", "a key", "a model type", "a value"],
)
def test_outside_what_is_modelled_there_is_no_error_no_fix_and_no_rewrite(case, lens, tensors, config, part):
    found, generated = case(tensors, config)
    assert (faults(found), states(found), generated) == ([("warning", "architectures")], ["unknown"] * 3, config)
    assert part in found["findings"][0]["message"] and "fix:" not in lens("check", *case.pair).out
    assert "does not model" in lens("bench", *case.pair).err


@pytest.mark.parametrize(
    ("tensors", "config", "fix"),
    [
        (LATENT, LATENT_CONFIG | {"draft_vocab_size": 1000}, "draft_vocab_size=null"),
        (EAGLE3, EAGLE3_CONFIG | {"draft_vocab_size": 1000}, "draft_vocab_size=null"),
        (EAGLE3, {k: v for k, v in EAGLE3_CONFIG.items() if k != "draft_vocab_size"}, "draft_vocab_size=null"),
        (
            EAGLE3 | OWN_HEAD,
            EAGLE3_CONFIG | {"draft_vocab_size": 100, "tie_word_embeddings": True},
            "tie_word_embeddings=false",
        ),
        (PLAIN | MARKOV, {"markov_head_type": ...}, "markov_head_type="),
    ],
    ids=["latent, no head", "no head", "no key", "tied", "no markov type"],
)
def test_a_fault_on_sglang_alone_is_named_and_its_fix_mends_it(case, lens, tensors, config, fix):
    if config == {"markov_head_type": ...}:
        config = {key: value for key, value in case(tensors, None)[1].items() if key not in config}
    found, _ = case(tensors, config)
    assert states(found)[1] == "fails" != states(found)[0] and lens("check", *case.pair).status == 0
    (line,) = [each for each in lens("check", *case.pair, "--engine", "sglang").out.splitlines() if "fix:" in each]
    assert fix in line
    write_json(case.pair[0] / "config.json", lens("config", *case.pair, *shlex.split(line)[1:]).json)
    assert lens("check", *case.pair, "--engine", "sglang").status == 0


def test_eagle3_ids_that_end_past_the_last_layer_count_inputs(case, lens):
    stated = EAGLE3_CONFIG | {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [4, 8, 12]}}
    found, config = case(EAGLE3, stated, architectures=["GptOssForCausalLM"])
    assert (faults(found), states(found)) == ([("warning", "target_layer_ids")], ["loads"] * 3)
    assert "V2 runner would tap layers [1, 5, 8], but the config means [3, 7, 11]" in found["findings"][0]["message"]
    assert changed_values(stated, config) == [] and config["eagle_aux_hidden_state_layer_ids"] == [4, 8, 12]
    assert faults(case(EAGLE3, config, architectures=["GptOssForCausalLM"])[0]) == []
    other_ids = lens("config", *case.pair, "--set", "target_layer_ids=[1,5,9]").json
    assert other_ids["eagle_config"]["eagle_aux_hidden_state_layer_ids"] == [1, 5, 9]


@pytest.mark.parametrize(
    ("name", "dflash", "eagle3"),
    [
        ("Qwen2ForCausalLM", ["loads", "fails", "fails"], ["loads", "loads", "fails"]),
        ("Gemma3ForCausalLM", ["fails"] * 3, ["fails", "loads", "fails"]),
        ("GptOssForCausalLM", ["loads"] * 3, ["loads"] * 3),
        ("NewForCausalLM", ["unknown"] * 3, ["unknown"] * 3),
    ],
)
def test_a_target_that_cannot_be_tapped_fails_by_name_and_a_new_one_is_unknown(case, name, dflash, eagle3):
    for found, expected in (
        (case(PLAIN, None, architectures=[name])[0], dflash),
        (case(EAGLE3, EAGLE3_CONFIG, architectures=[name])[0], eagle3),
    ):
        assert states(found) == expected
        assert all(
            name in text for engine, text in found["verdicts"].items() if engine != "dflash" and "Loads" not in text
        )


def test_on_a_gemma_target_the_embeddings_scale_is_a_guess_until_it_is_stated(case, lens):
    found, config = case(PLAIN, None, **GEMMA4_TARGET)
    assert faults(found) == [("warning", "input_embedding_scale")]
    assert config["dflash_lens_origins"]["input_embedding_scale"]["origin"] == "guess"
    for scale, wrong_on in ((8, ["vllm"]), (3, ["vllm", "sglang"])):
        stated = lens("check", *case.pair, "--set", f"input_embedding_scale={scale}", "--json").json["findings"]
        assert [each["engines"][0] for each in stated if each["field"] == "input_embedding_scale"] == wrong_on


@pytest.mark.parametrize(
    ("layers", "switch", "is_warned", "masks"),
    [
        ("full_attention", False, True, "both ways"),
        ("full_attention", True, False, "both ways"),
        ("sliding_attention", False, False, "causal"),
        ("sliding_attention", ..., False, "both ways"),
    ],
)
def test_the_speculators_switch_is_read_as_vllm_reads_it(case, lens, layers, switch, is_warned, masks):
    case(PLAIN, None)
    edits = [
        "--set",
        f"layer_types={json.dumps([layers] * 2)}",
        "--set",
        f"sliding_window={64 if 'sl' in layers else 'null'}",
    ]
    config = lens("config", *case.pair, *edits, "--format", "speculators").json | {"sliding_window_non_causal": switch}
    found, _ = case(PLAIN, {key: value for key, value in config.items() if value is not ...})
    assert (("warning", "sliding_window_non_causal") in faults(found)) == is_warned
    assert any(f"{masks} within the block" in each["message"] for each in found["findings"])


def test_both_servers_refuse_another_activation(case):
    found, _ = case(PLAIN, case(PLAIN, None)[1] | {"hidden_act": "gelu"})
    assert states(found)[:2] == ["fails", "fails"]


def test_a_dspark_needs_no_nested_ids_and_may_be_aligned_as_dflash(case):
    config = case(PLAIN | MARKOV, None)[1] | {"sample_from_anchor": False}
    config["target_layer_ids"] = config["dflash_config"].pop("target_layer_ids")
    found, _ = case(PLAIN | MARKOV, config)
    assert (faults(found), states(found)) == ([], ["loads"] * 3)


@pytest.mark.parametrize("rope", [{"type": "mrope", "mrope_section": [2, 3, 3]}, {"type": "linear", "factor": 2.0}])
def test_rope_in_an_older_spelling_is_left_as_it_is(case, rope):
    stated = EAGLE3_CONFIG | {"rope_scaling": rope, "rope_theta": 1e6}
    assert changed_values(stated, case(EAGLE3, stated)[1]) == []
