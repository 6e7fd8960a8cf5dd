"""`--strict`, and the rest of what a pipeline relies on."""

import json

import pytest
import typer

from dflash_core import api
from dflash_lens.app.cli import command_line
from tests.support.adapting import prompts_file, stated, texts
from tests.support.ggufs import tiny_drafter
from tests.support.values import DOWN, changed_copy

DRAFTER, TARGET = "example:qwen3.6-27b-drafter", "example:qwen3.6-27b"
SHAPES = [DRAFTER, "--target", TARGET]


def test_check_fails_on_a_guess_a_warning_and_an_unknown_verdict(lens, tmp_path):
    loose, strict = (lens("check", *SHAPES, "--json", *more) for more in ([], ["--strict"]))
    assert (loose.status, strict.status) == (0, 1) and "guessed or tied: " in strict.err
    assert {"target_layer_ids", "mask_token_id"} <= set(loose.json["guessed"]) and loose.json["tied"] == []
    config = api.generate_config(api.open_pair(DRAFTER, TARGET))
    (path := tmp_path / "config.json").write_text(json.dumps(config.settings))
    stating = [*SHAPES, "--config", path, "--strict", "--engine", "sglang"]
    assert lens("check", *stating).status == 0
    assert "errors or warnings: mask_token_id" in lens("check", *stating, "--set", "mask_token_id=248071").err
    alone = lens("check", path, "--target", TARGET, "--strict", "--engine", "sglang")
    assert alone.status == 1 and "unknown verdicts: SGLang" in alone.err
    tie = {"mask_token_id": api.Provenance(api.Origin.TIED, "")}
    assert api.Review([], [], {}, tie).strict_faults == ["guessed or tied: mask_token_id"]
    assert [each.engine for each in api.check(api.open_pair(DRAFTER, TARGET), engine="vllm").verdicts] == ["vllm"]


def test_a_plan_that_does_not_fit_gives_no_command_and_what_it_offers_fits(lens):
    outcome = lens("plan", *SHAPES, "--card", "RTX 4090", "--gpus", 3, "--json", "--strict", "--engine", "vllm")
    vllm, llamacpp = (outcome.json["engines"][name] for name in ("vllm", "llamacpp"))
    assert (outcome.status, vllm["fits"], vllm["command"], vllm["gpus"]) == (1, False, None, 2)
    assert "4 × RTX 4090" in vllm["verdict"] and "8 bits, which would need an estimated 44" in vllm["verdict"]
    assert (llamacpp["fits"], llamacpp["gpus"]) == (True, 3)
    assert lens("plan", *SHAPES, "--card", "RTX 4090", "--gpus", 3, "--strict").status == 0
    plans = api.plan(api.open_pair(DRAFTER, TARGET), card="RTX 4090", gpus=4)
    assert plans["vllm"].fits and "--tensor-parallel-size" in plans["vllm"].command
    assert "H200 (140 GiB)" in lens("plan", *SHAPES, "--card", "H1000").err


def test_track_fails_for_a_broken_checkpoint_and_the_api_reaches_the_same(lens, tiny_ggufs, tmp_path):
    target, run = tiny_ggufs.target_folder, tmp_path / "run"
    first = stated(tiny_drafter(run / "checkpoint-1", target))
    work = ["--target", target, "--prompts", prompts_file(tmp_path / "prompts.txt", 6), "--max-new-tokens", 8]
    assert lens("track", run, *work, "--strict").status == 0
    broken = changed_copy(first, run / "checkpoint-2", {DOWN: lambda values: values / 0})
    outcome = lens("track", run, *work, "--strict")
    assert outcome.status == 1 and "Not healthy" in outcome.err

    options = {"prompts": texts(6), "max_new_tokens": 8}
    assert api.track([run], target, **options)["is_healthy"] is False
    assert api.read_weights(broken)["findings"][0]["severity"] == "error"
    chosen = api.choose([first], target, engine="replay", ngram=False, draft_lengths=[3], **options)
    pair = api.open_pair(str(first), str(target))
    gated = api.benchmark(
        pair, engine="replay", min_acceptance_length=9, against=chosen["run"], max_drop=0, draft_lengths=[3], **options
    )
    assert [(each.gate, each.passed) for each in gated.gates] == [("min_acceptance_length", False), ("max_drop", True)]
    assert api.load_run(chosen["run"]) == chosen == lens("runs", "show", chosen["run"], "--json").json
    api.delete_runs([1, 2])
    assert [each["id"] for each in api.list_runs()] == [6, 5, 4, 3]


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]


def test_help_is_whole(lens):
    assert "...\n" not in (lens("--help").out + lens("runs", "--help").out).replace("[ARGS]...", "")
    every = commands(typer.main.get_command(command_line()))
    assert [(command.name, each.name) for command in every for each in command.params if not each.help] == []


@pytest.mark.parametrize(("command", "flag"), [("plan", " (--drafts)"), ("export", "")])
def test_an_error_names_only_a_flag_that_the_command_has(lens, monkeypatch, tmp_path, command, flag):
    def refusing(*_, **__):
        raise api.InputError("No.", "--drafts")

    monkeypatch.setattr("dflash_lens.app.cli.options.open_pair", refusing)
    more = ["--card", "H100"] if command == "plan" else ["-o", tmp_path]
    assert lens(command, *SHAPES, *more).err == f"error: No{flag}.\n"
