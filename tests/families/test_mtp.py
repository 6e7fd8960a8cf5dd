"""MTP heads: inside a target, beside it and as a model of their own; their review, their plan and their graft."""

import json
import shlex
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_model
from dflash_core.store import runs
from scripts.mtp_targets import add_mtp_head, speak_three_tokens
from tests.support.files import contents, write_json
from tests.support.gemma4 import write_assistant, write_gemma4
from tests.support.tiny import BLOCK_FP8, SIZES, WINDOWED, save_target, store_in_fp8, tiny_model

INDEX, KEY = "model.safetensors.index.json", "mtp_num_hidden_layers"
PACKED = {"quant_method": "compressed-tensors", "ignore": ["lm_head"]}
SPECULATORS_NAMES = {"fc": "input_proj", "norm": "final_layernorm"}
SPECULATORS_NAMES |= {"pre_fc_norm_embedding": "token_layernorm", "pre_fc_norm_hidden": "hidden_layernorm"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    speak_three_tokens(model := tiny_model("qwen3.5"))
    add_mtp_head(model, folder := save_target(model, tmp_path_factory.mktemp("original")))
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def weights_in(folder):
    return {name: each.clone() for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}


def head_in(folder):
    return {name: weight for name, weight in weights_in(folder).items() if name.startswith("mtp.")}


def drop_head(folder):
    body = {name: weight for name, weight in weights_in(folder).items() if not name.startswith("mtp.")}
    save_file(body, folder / "model.safetensors")
    return body


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    write_json(folder / "config.json", {key: value for key, value in config.items() if value != "dropped"})


def leave_out_of_the_index(folder):
    head, body = head_in(folder), drop_head(folder)
    (folder / "model.safetensors").rename(folder / (shard := "model-00001-of-00001.safetensors"))
    write_json(folder / INDEX, {"weight_map": dict.fromkeys(body, shard)})
    save_file(head, folder / "mtp.safetensors")


def quantise_all_but_the_head(folder, settings):
    head = head_in(folder)
    drop_head(folder)
    store_in_fp8(folder, settings)
    save_file(weights_in(folder) | head, folder / "model.safetensors")


def reviewed(lens, target, *drafter):
    """The exit status, vLLM's state, and the findings that are not notes."""
    outcome = lens("check", *drafter, "--target", target, "--method", "mtp", "--json")
    faults = [each for each in outcome.json["findings"] if each["severity"] != "note"]
    return outcome.status, outcome.json["engines"]["vllm"]["state"], faults


FAULTS = {
    "dropped": (drop_head, "fails", "no tensor holds it"),
    "left out of the index": (leave_out_of_the_index, "fails", "mtp.safetensors holds the head, but the index"),
    "its key lost": (lambda folder: change_config(folder, **{KEY: "dropped"}), "loads", f"has lost {KEY}"),
    "its key zero": (lambda folder: change_config(folder, **{KEY: 0}), "fails", f"has lost {KEY}"),
    "not ignored": (lambda folder: quantise_all_but_the_head(folder, PACKED), "fails", "to its ignore"),
    "not exempt from FP8": (lambda folder: quantise_all_but_the_head(folder, BLOCK_FP8), "fails", '"mtp.fc", '),
    "not exempt from GPTQ": (
        lambda folder: quantise_all_but_the_head(folder, {"quant_method": "gptq"}),
        "unknown",
        "to its dynamic",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_its_own_fix_mends_it_in_a_new_folder(lens, original, copy, tmp_path, fault):
    assert reviewed(lens, copy) == (0, "loads", [])
    spoil, state, words = FAULTS[fault]
    spoil(copy)
    status, found, (finding,) = reviewed(lens, copy)
    assert (status, found) == (int(state == "fails"), state) and words in finding["message"]

    before, mended = (contents(original), contents(copy)), tmp_path / "mended"
    fix = finding["consequence"].partition("Fix: dflash-lens ")[2]
    grafted = lens(*shlex.split(fix.replace("ORIGINAL_TARGET", str(original)).replace("NEW_FOLDER", str(mended))))
    assert grafted.status == 0 and f"vllm serve {mended} " in grafted.out and f"bench --target {mended}" in grafted.err
    assert reviewed(lens, mended) == (0, "loads", []) and (contents(original), contents(copy)) == before
    expected, written = weights_in(copy) | head_in(original), weights_in(mended)
    assert json.loads((mended / INDEX).read_text())["weight_map"].keys() == written.keys() == expected.keys()
    assert all(torch.equal(written[name].float(), weight.float()) for name, weight in expected.items())


def test_a_launch_says_first_what_would_stop_the_head_and_mends_an_index_itself(lens, copy, starts):
    asked = ["bench", "--target", copy, "--method", "mtp", "--engine", "vllm", "--limit", 1, "--max-new-tokens", 4]
    leave_out_of_the_index(copy)
    outcome = lens(*asked)
    assert outcome.status == 0 and "the index leaves it out" in outcome.err and len(starts()) == 2
    change_config(copy, quantization_config=PACKED)
    refusal = lens(*asked)
    assert refusal.status == 2 and "does not exempt the head" in refusal.err and len(starts()) == 2


def test_a_graft_replaces_nothing_and_takes_no_head_that_does_not_fit(lens, original, copy, tmp_path):
    def refusal(source, folder):
        outcome = lens("export", source, "--target", copy, "-o", folder, "--force", "--method", "mtp")
        assert outcome.status == 2
        return outcome.err

    assert "not a new or empty folder" in refusal(original, original)
    assert "never changes" in refusal(original, copy / "inside")
    wider = tiny_model("qwen3.5", intermediate_size=64)
    other = save_target(wider, tmp_path / "other")
    assert "no MTP head to take" in refusal(other, tmp_path / "out")
    add_mtp_head(wider, other)
    assert "of another shape: mtp.layers.0.mlp.down_proj" in refusal(other, tmp_path / "out")
    save_file(
        head_in(original) | {"mtp.norm.weight": torch.full([32], torch.nan)}, head := tmp_path / "mtp.safetensors"
    )
    assert "NaN" in lens("export", head, "--target", copy, "-o", tmp_path / "out").err
    assert not (tmp_path / "out").exists()


def save_as_speculators_does(head, folder):
    def theirs(name):
        module = name.removeprefix("mtp.").removeprefix("layers.0.").removesuffix(".weight")
        return f"mtp_layers.0.{SPECULATORS_NAMES.get(module, module)}.weight"

    folder.mkdir(parents=True)
    save_file({theirs(name): weight for name, weight in head.items()}, folder / "model.safetensors")
    return folder


def test_a_head_of_its_own_is_reviewed_planned_and_set_beside_the_targets(lens, original, tmp_path, starts):
    same = save_as_speculators_does(head := head_in(original), tmp_path / "same")
    other = save_as_speculators_does(head | {"mtp.fc.weight": -head["mtp.fc.weight"]}, tmp_path / "other")
    assert reviewed(lens, original, same) == (0, "fails", [])  # Servers take it only from inside a target.
    planned = [
        lens("plan", *own, "--target", original, "--card", "T4", "--json") for own in ([same], ["--method", "mtp"])
    ]
    assert planned[0].json["engines"]["vllm"]["parts"] == planned[1].json["engines"]["vllm"]["parts"]

    (prompts := tmp_path / "prompts.txt").write_text("5 6 7\n8 9 10\n11 12")
    work = ["--target", original, "--prompts", prompts, "--max-new-tokens", 24, "--drafts", 3, "--no-ngram"]
    assert lens("choose", same, other, *work, "--engine", "replay").status == 0
    lengths = {each.variant.checkpoint: each.acceptance_length.value for each in load_results(1).summaries}
    assert lengths["same"] == lengths[""] != lengths["other"]

    assert lens("choose", same, *work, "--no-mtp", "--engine", "vllm").status == 0
    assert '"method": "mtp", "model": ' in runs.log_path(2).read_text()


def test_a_dspark_drafter_under_mtps_names_is_served_as_dspark(lens, copy, starts):
    markov = {"mtp.2.markov_head.markov_w1.weight": torch.ones(97, 4)}
    save_file(drop_head(copy) | markov, copy / "model.safetensors")
    change_config(copy, dspark_block_size=5)
    work = ["--target", copy, "--engine", "vllm", "--limit", 1, "--max-new-tokens", 4]
    assert "use the method dspark" in lens("bench", *work, "--method", "mtp").err and not starts()
    assert lens("bench", *work, "--method", "dspark").status == 0
    assert '{"method": "dspark", "num_speculative_tokens": 5}' in runs.log_path(1).read_text()
    assert lens("choose", *work, "--no-ngram", "--drafts", 5).status == 0
    assert [each.method for each in load_results(2).request.contenders] == ["dspark"]


def test_gemma_4s_assistant_is_a_drafter_whose_width_must_be_its_targets(lens, tiny_ggufs, tmp_path):
    """transformers writes both models."""
    text = SIZES | WINDOWED | {"global_head_dim": 32, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    target = tmp_path / "target"
    transformers.Gemma4ForCausalLM(transformers.Gemma4TextConfig(**text)).save_pretrained(target)
    for width, state, fields in ((32, "loads", []), (48, "fails", ["backbone_hidden_size"])):
        own = text | {"hidden_size": 16, "num_kv_shared_layers": 4}
        config = transformers.Gemma4AssistantConfig(text_config=own, backbone_hidden_size=width)
        transformers.Gemma4AssistantForCausalLM(config).save_pretrained(assistant := tmp_path / str(width))
        _, found, faults = reviewed(lens, target, assistant)
        assert (found, [each["field"] for each in faults]) == (state, fields)
    command = lens("plan", tmp_path / "32", "--target", target, "--card", "T4", "--json").json["engines"]["vllm"][
        "command"
    ]
    assert json.loads(command[-1]) == {"method": "mtp", "model": str(tmp_path / "32"), "num_speculative_tokens": 3}
    assert "Use a server" in lens("bench", tmp_path / "32", "--target", target).err

    gguf = write_gemma4(tmp_path / "gemma.gguf", tiny_ggufs.target)
    wide = write_assistant(tmp_path / "mtp-wide.gguf", tiny_ggufs.target, reads=96)
    assert [each["field"] for each in reviewed(lens, gguf, wide)[2]] == ["backbone_hidden_size"]
    assert open_model(str(gguf)).drafters_beside == (str(wide),)


def test_without_a_drafter_only_the_targets_own_method_is_taken(lens, original, target):
    for asked, cause in (
        (["check", "--target", original], "Give a drafter, or --method mtp"),
        (["check", "--target", original, "--method", "dspark"], "the method is mtp"),
        (["plan", "--target", target, "--method", "mtp", "--card", "T4"], "has no MTP head of its own"),
        (
            ["bench", "--target", original, "--method", "eagle3"],
            "No EAGLE-3 drafter is given for the method eagle3 (--method).",
        ),
    ):
        outcome = lens(*asked)
        assert outcome.status == 2 and cause in outcome.err
