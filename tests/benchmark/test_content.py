"""A benchmark is about content: gates, the command that repeats it and a replay's diagnosis all check that."""

import shlex
import shutil
from types import SimpleNamespace

import pytest

from dflash_core.config.config import config_of_document
from dflash_core.kinds import load_results
from dflash_core.store import runs
from tests.support.engine import running
from tests.support.values import DOWN, change_a_value, changed_copy


@pytest.fixture
def own(lens, tiny_ggufs, tmp_path):
    """Copies of a tiny pair, and a replay of it."""
    drafter = shutil.copytree(tiny_ggufs.drafter_folder, tmp_path / "drafter")
    target = shutil.copytree(tiny_ggufs.target_folder, tmp_path / "target")
    (prompts := tmp_path / "prompts.txt").write_text("\n".join("abcdef"))

    def bench(*flags, target=target):
        return lens(
            "bench",
            drafter,
            "--target",
            target,
            "--prompts",
            prompts,
            "--max-new-tokens",
            8,
            "--engine",
            "replay",
            *flags,
        )

    return SimpleNamespace(drafter=drafter, target=target, bench=bench)


@pytest.mark.slow
def test_a_gate_refuses_each_difference_before_the_run_unless_it_is_named(own, tmp_path):
    assert own.bench("--drafts", 1).status == 0
    gate, tuned = ["--against", 1, "--max-drop", 100], shutil.copytree(own.target, tmp_path / "tuned")
    change_a_value(tuned / "model.safetensors")
    (shutil.copytree(own.target, tmp_path / "reworded") / "chat_template.jinja").write_text("{{ messages }}")
    for name, outcome in (
        ("drafts", own.bench(*gate)),
        ("target", own.bench(*gate, "--drafts", 1, target=tuned)),
        ("target", own.bench(*gate, "--drafts", 1, target=tmp_path / "reworded")),
        ("max-new-tokens", own.bench(*gate, "--drafts", 1, "--max-new-tokens", 9)),
        ("sampling,dtype", own.bench(*gate, "--drafts", 1, "--temperature", 1, "--dtype", "bfloat16")),
        ("drafts", own.bench(*gate, "--allow-difference", "target", target=tuned)),
    ):
        assert outcome.status == 2 and f"give --allow-difference {name}." in outcome.err, outcome.err
    assert 'not "colour"' in own.bench(*gate, "--allow-difference", "colour").err
    assert len(runs.recent_runs()) == 1
    meant = own.bench(*gate, "--allow-difference", "target,drafts", target=tuned)
    assert meant.status == 0 and "The runs differ in target" in meant.err

    # Of a sweep, the shared setting is judged. The same target elsewhere, and live decoding, are no differences.
    flags = ["--against", 1, "--max-drop", 0, "--drafts", "4,1", "--engine", "torch", "--dtype", "float32", "--json"]
    same = own.bench(*flags, target=shutil.copytree(own.target, tmp_path / "copy"))
    assert (same.status, same.json["gates"][0]["value"]) == (0, 0)


def test_of_a_ranking_the_user_names_the_contender(own, tmp_path):
    other = changed_copy(own.drafter, tmp_path / "other", {DOWN: lambda weight: -weight})
    own.bench("--rank-with", other, "--method", "dflash,ngram")
    gate = ["--against", 1, "--max-drop", 100]
    for flags in ([], ["--against-contender", "neither"]):
        refused = own.bench(*gate, *flags)
        assert refused.status == 2 and "measured drafter, other, n-gram. Name one" in refused.err
    assert "differ in method" in own.bench(*gate, "--drafts", 3, "--against-contender", "n-gram").err
    assert "in Run 1 (other, 4 drafts)" in own.bench(*gate, "--against-contender", "other").err


def test_the_repeating_command_and_the_stored_run_notice_any_changed_model(lens, own, tmp_path):
    other = changed_copy(own.drafter, tmp_path / "other", {DOWN: lambda weight: -weight})
    own.bench("--rank-with", other)
    command = lens("runs", "export", 1).json[0]["facts"]["command"]
    assert command in lens("runs", "show", 1).out and lens(*shlex.split(command)[1:]).status == 0
    for folder in (other, own.drafter, own.target):
        before = (weights := folder / "model.safetensors").read_bytes()
        change_a_value(weights)
        refused = lens(*shlex.split(command)[1:])
        assert refused.status == 2 and f"The files of {folder} have changed" in refused.err
        assert f"{folder} holds other weights now" in lens("runs", "show", 1).err
        weights.write_bytes(before)
    assert lens("runs", "show", 1).err == "" and len(runs.recent_runs()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_attached", [False, True])
def test_a_replay_checks_a_server_only_with_the_weights_that_it_ran(lens, own, starts, is_attached):
    with running() as stub:
        assert own.bench("--engine", "vllm", *(["--url", stub.url] if is_attached else [])).status == 0
    if not is_attached:
        assert (
            "not the one that the server was started with"
            in own.bench("--replay-run", 1, "--set", "mask_token_id=5").err
        )
    checked = own.bench("--replay-run", 1)
    assert checked.status == 0 and ("only if the server ran these very weights" in checked.err) == is_attached
    change_a_value(own.drafter / "model.safetensors")
    refused = own.bench("--replay-run", 1)
    assert refused.status == 2 and "so a replay cannot check run 1" in refused.err


def test_a_choice_is_repeated_as_a_choice(lens, own):
    work = ["--engine", "replay", "--limit", 2, "--max-new-tokens", 8, "--no-thinking", "--set", "mask_token_id=5"]
    assert lens("choose", own.drafter, "--target", own.target, *work).status == 0
    assert lens(*shlex.split(load_results(1).command)[1:]).status == 0
    first, again = lens("runs", "export", 1, 2).json
    assert (again["kind"], again["choices"]) == ("choice", first["choices"])
    settings = [config_of_document(each["request"]["contenders"][0].pop("config")).settings for each in (first, again)]
    assert again["request"] == first["request"] and settings[0] == settings[1]
