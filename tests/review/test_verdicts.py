"""Verdicts fail closed, on the kinds of file that trainers and converters really leave."""

import json
import shlex

import pytest

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.families.base.generate import guesses
from dflash_core.pair.pair import open_model
from dflash_core.parsing.dotted import put
from dflash_core.review.verdict import State, verdicts
from dflash_core.target.target import read_target
from tests.support import files
from tests.support.files import drafter_shapes, make_drafter, make_target, target_config, target_shapes, write_json

PLAIN = drafter_shapes()
LOADS, FAILS, UNKNOWN = State


@pytest.fixture
def sound(drafter, target):
    return generate_config(open_pair(str(drafter), str(target))).settings


@pytest.fixture
def checked(lens, tmp_path, target, sound):
    """Gives the folder, and `check`'s JSON for it."""

    def check(tensors=PLAIN, config=None, **changes):
        folder = make_drafter(tmp_path / "case", tensors).parent
        write_json(folder / "config.json", config or sound | changes)
        return folder, lens("check", folder, "--target", target, "--json").json

    return check


def states(found):
    return [engine["state"] for engine in found["engines"].values()]


def renamed(old, new, tensors=PLAIN):
    return {name.replace(old, new): shape for name, shape in tensors.items()}


def test_without_a_finding_that_accounts_for_the_weights_nothing_loads(lens, tmp_path, target, sound):
    assert {verdict.state for verdict in verdicts([])} == {UNKNOWN}
    outcome = lens("check", write_json(tmp_path / "config.json", sound), "--target", target)
    assert (outcome.status, outcome.out.count("Unknown: there are no weights to check")) == (0, 4)
    assert "exit status is not any one engine's" in outcome.out


def test_a_size_that_cannot_be_proved_hides_no_other_fault(checked):
    tensors = {name: shape for name, shape in PLAIN.items() if "_norm" not in name or "hidden" in name}
    _, found = checked(tensors | {"layers.1.mlp.down_proj.weight": [64, 7], "extra.weight": [1]})
    wrong = {finding["field"] for finding in found["findings"] if finding["severity"] == "error"}
    assert wrong >= {"layers.0.self_attn.q_norm.weight", "layers.1.mlp.down_proj.weight", "extra.weight"}
    assert "layers.0.self_attn.q_proj.weight" in found["engines"]["sglang"]["not_understood"]


@pytest.mark.parametrize(
    "tensors",
    [
        PLAIN | {"fc.weight_scale": [1]},
        PLAIN | {"norm.weight": ("I64", [64])},
        PLAIN | {"embed_tokens.weight": [1000, 64], "d2t": ("I64", [9])},
    ],
    ids=["a scale of nothing", "integers", "a map without a head"],
)
def test_a_tensor_that_is_not_understood_is_named_and_leaves_every_engine_unknown(checked, tensors):
    _, found = checked(tensors)
    (name,) = found["engines"]["vllm"]["not_understood"]
    assert (states(found), name in found["verdicts"]["vllm"], PLAIN.get(name) != tensors[name]) == (
        [UNKNOWN] * 4,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (renamed(".mlp.", "._orig_mod.mlp."), '"_orig_mod."'),
        (renamed(".self_attn.", "._checkpoint_wrapped_module.self_attn."), "_checkpoint_wrapped_module"),
        ({f"draft_model.{name}": shape for name, shape in PLAIN.items()}, '"draft_model."'),
        (
            renamed("hidden_norm.", "context_norm.", renamed("fc.", "context_proj.")),
            "TorchSpec's or ModelOpt's own names",
        ),
    ],
    ids=range(4),
)
def test_a_trainers_names_are_an_error_that_export_mends(checked, lens, target, tmp_path, tensors, words):
    folder, found = checked(tensors, intermediate_size=111)
    assert states(found) == [FAILS] * 4
    errors = " ".join(finding["message"] for finding in found["findings"] if finding["severity"] == "error")
    assert words in errors and "the config says 111" in errors
    assert lens("export", folder, "--target", target, "-o", tmp_path / "out", "--bare").status == 0
    assert {tensor.name for tensor in open_model(str(tmp_path / "out")).tensors} == set(PLAIN)
    assert states(lens("check", tmp_path / "out", "--target", target, "--json").json) == [LOADS] * 4


def test_torchspecs_config_is_translated(checked, lens, target):
    folder, found = checked(model_type="dflash", num_target_layers=3, target_num_hidden_layers=12)
    assert [finding["field"] for finding in found["findings"] if finding["severity"] == "error"] == ["config.json"]
    config = lens("config", folder, "--target", target).json
    assert (config["model_type"], config["num_target_layers"], "target_num_hidden_layers" in config) == (
        "qwen3",
        12,
        False,
    )


def test_an_architecture_that_we_do_not_model_is_kept_and_unknown(checked, lens, target):
    folder, found = checked(architectures=["SomeNewDraftModel"])
    assert states(found) == [UNKNOWN] * 4
    assert lens("config", folder, "--target", target).json["architectures"] == ["SomeNewDraftModel"]
    assert lens("config", folder, "--target", target, "--format", "speculators").status == 2


def test_an_anchor_first_dspark_keeps_its_class_and_is_served_by_its_own_method(checked, lens, target, tmp_path, sound):
    nested = sound["dflash_config"] | {"block_size": 7}
    folder, found = checked(architectures=["Qwen3DSparkModel"], markov_rank=0, block_size=7, dflash_config=nested)
    assert states(found) == [FAILS, UNKNOWN, FAILS, LOADS]
    vllm, sglang = map(shlex.split, lens("export", folder, "--target", target, "-o", tmp_path / "out").out.splitlines())
    assert json.loads(vllm[-1]).items() >= {"method": "dspark", "num_speculative_tokens": 7}.items()
    assert "DSPARK" in sglang
    written = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (written["architectures"], written["dflash_config"]) == (["Qwen3DSparkModel"], nested)


@pytest.mark.parametrize("is_anchor_first", [True, False])
def test_a_speculators_dspark_has_no_error_for_vllm_and_stays_one(checked, lens, target, drafter, is_anchor_first):
    config = lens("config", drafter, "--target", target, "--format", "speculators").json
    config |= {"speculators_model_type": "dspark", "architectures": ["DSparkDraftModel"], "markov_rank": 4}
    config |= {"sample_from_anchor": True} if is_anchor_first else {}
    folder, _ = checked(PLAIN | {f"markov_head.markov_w{i}.weight": [1000, 4] for i in (1, 2)}, config)
    assert lens("check", folder, "--target", target, "--engine", "vllm").status == 0
    converted = lens("config", folder, "--target", target).json
    assert (converted["architectures"], converted.get("sample_from_anchor", True)) == (
        ["Qwen3DSparkModel"],
        is_anchor_first,
    )
    back = lens("config", folder, "--target", target, "--format", "speculators").json
    assert (back["speculators_model_type"], back["markov_rank"], back["sample_from_anchor"]) == (
        "dspark",
        4,
        is_anchor_first,
    )


FP8 = PLAIN | {"fc.weight": ("F8_E4M3", [64, 192]), "fc.weight_scale": [1]}
UP = "layers.0.mlp.up_proj"
MLX = PLAIN | {f"{UP}.weight": ("U32", [96, 8]), f"{UP}.scales": [96, 1], f"{UP}.biases": [96, 1]}


@pytest.mark.parametrize(
    ("tensors", "settings", "expected"),
    [
        (FP8, {"quant_method": "fp8"}, [UNKNOWN] * 4),
        (FP8, {"quant_method": "modelopt"}, [FAILS, UNKNOWN, UNKNOWN, UNKNOWN]),
        (FP8, {"quant_method": "home-made"}, [FAILS, UNKNOWN, UNKNOWN, UNKNOWN]),
        (MLX, {"bits": 4, "group_size": 64}, [FAILS, FAILS, FAILS, UNKNOWN]),
    ],
    ids=range(4),
)
def test_a_quantised_drafter_gets_each_engines_own_verdict(checked, tensors, settings, expected):
    assert states(checked(tensors, quantization_config=settings)[1]) == expected


@pytest.mark.parametrize(("field", "served"), [("rope_theta", FAILS), ("block_size", UNKNOWN), ("rms_norm_eps", FAILS)])
def test_a_cleared_field_is_left_out_and_a_null_is_an_error(drafter, target, checked, sound, field, served):
    cleared = generate_config(open_pair(str(drafter), str(target))).with_values({field: None}).settings
    assert f'"{field}"' not in json.dumps(cleared)
    _, found = checked(config=cleared | {field: None})
    assert (states(found), found["findings"][0]["suggested"]) == ([FAILS, served, served, UNKNOWN], sound[field])


@pytest.mark.parametrize(
    "layers",
    [
        {"layers_block_type": ["mamba", "mlp", "attention"] * 4, "num_hidden_layers": None},
        {"hybrid_override_pattern": "M-*" * 4},
    ],
)
def test_nemotron_h_is_a_hybrid(tmp_path, drafter, layers):
    path = str(write_json(tmp_path / "nemotron.json", target_config(model_type="nemotron_h", **layers)))
    assert read_target(open_model(path)).layer_types == ("mamba", "mlp", "full_attention") * 4
    assert [v.summary for v in verdicts(review_config(open_pair(str(drafter), path)))][:2] == [
        "Does not run: a hybrid target",
        "Loads",
    ]


@pytest.mark.parametrize("head", [None, "mtp.fc.weight", "model.layers.12.self_attn.q_proj.weight"])
def test_an_mtp_head_that_no_tensor_holds_is_said_and_refused(lens, starts, tmp_path, drafter, head):
    target = make_target(tmp_path / "t", target_shapes() | ({head: [64, 128]} if head else {}), mtp_num_hidden_layers=1)
    assert ("no tensor holds it" in lens("check", drafter, "--target", target).out) == (head is None)
    if head is None:
        outcome = lens("bench", "--target", target, "--engine", "vllm", "--method", "mtp")
        assert (outcome.status, "no tensor holds it" in outcome.err, starts()) == (2, True, [])


def test_a_guess_is_never_pad_bos_or_eos(tmp_path, drafter):
    target = make_target(tmp_path / "t", bos_token_id=files.SPARE, eos_token_id=[999, 998])
    write_json(target / "generation_config.json", {"pad_token_id": files.PADDING_ROW})
    pair = open_pair(str(drafter), str(target))
    assert [guess.value for guess in guesses(pair.drafter, pair.target)["mask_token_id"]] == [997]


def test_yarn_on_the_target_alone_and_a_block_size_that_is_only_nested_are_noted(lens, tmp_path, drafter, sound):
    target = make_target(tmp_path / "t", rope_scaling={"rope_type": "yarn", "factor": 4})
    config = write_json(tmp_path / "mine.json", {key: value for key, value in sound.items() if key != "block_size"})
    out = lens("check", drafter, "--target", target, "--config", config).out
    assert (
        "note: rope_scaling: The target stretches" in out and "note: block_size: block_size stands only inside" in out
    )


@pytest.mark.parametrize(
    ("place", "value", "state"),
    [
        ("speculators_version", "0.5.0", LOADS),
        ("block_size", None, LOADS),
        ("transformer_layer_config.model_type", None, LOADS),
        ("speculators_model_type", None, FAILS),
        ("mask_token_id", None, FAILS),
        ("aux_hidden_state_layer_ids", ["2", 6, 10], FAILS),
        ("rope_scaling", {"rope_type": "yarn", "factor": 2.0}, UNKNOWN),
    ],
)
def test_a_speculators_file_is_judged_as_it_stands(checked, lens, drafter, target, place, value, state):
    document = lens("config", drafter, "--target", target, "--format", "speculators").json
    put(document, place, value)
    assert checked(config=document)[1]["engines"]["vllm"]["state"] == state
