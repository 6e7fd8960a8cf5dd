"""Whole checkups, on a tiny drafter that has learnt its target's answers."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from dflash_core import api
from dflash_core.checkup.kind import CHECKUP
from dflash_core.checkup.request import checkup_request
from dflash_core.jobs.launch import start_job
from dflash_core.store import runs
from scripts.dashboard import eventually
from tests.support.adapting import prompts_file, texts, trained_pair
from tests.support.jobs import asking
from tests.support.values import DOWN, changed_copy

SHAPES = ["example:qwen3.6-27b-drafter", "--target", "example:qwen3.6-27b"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return trained_pair(tmp_path_factory.mktemp("checkup"))


@pytest.fixture
def checked(lens, models, tmp_path):
    work = ["--prompts", prompts_file(tmp_path / "prompts.txt", 24), "--max-new-tokens", 16, "--json"]
    return lambda drafter, *more, target=models.target: lens("checkup", drafter, "--target", target, *work, *more)


def states(found):
    return {step["name"]: step["state"] for step in found["steps"]}


def test_from_a_bare_file_to_an_export_and_again_without_a_job_until_something_changes(checked, models, tmp_path):
    bare = Path(shutil.copy(models.trained / "model.safetensors", tmp_path))
    target = shutil.copytree(models.target, tmp_path / "target")
    first = checked(bare, "-o", tmp_path / "report.html", target=target)
    found = first.json
    assert (first.status, found["outcome"], found["speedup"]) == (0, "ready", None), first.out
    assert first.err.index("It downloads nothing. To calibrate and replay, it loads") < first.err.index("Calibration")
    assert states(found) == dict.fromkeys(
        ["Review", "Weights", "Calibration", "Replay", "Memory", "Export"], "done"
    ) | {"Engines": "skipped"}
    assert found["verdict"] in (tmp_path / "report.html").read_text() and "speed was not measured" in found["verdict"]
    assert [each["name"] for each in found["replayed"]] == ["this drafter", "n-gram lookup"]
    served = json.loads(found["command"][-1])
    assert (served["model"], served["num_speculative_tokens"]) == (found["served"], found["drafts"])
    live = api.benchmark(api.open_pair(served["model"], str(target)), prompts=texts(24), max_new_tokens=16)
    assert live.acceptance_length.value == pytest.approx(found["acceptance_length"])

    count, again = len(runs.recent_runs()), checked(bare, target=target).json
    assert len(runs.recent_runs()) == count + 1 and again["command"] == found["command"]
    assert [states(again)[name] for name in ("Weights", "Calibration", "Replay", "Export")] == ["reused"] * 4

    (Path(found["served"]) / "README.md").write_text("mine")
    (target / "generation_config.json").write_text('{"eos_token_id": 1}')
    changed = checked(bare, target=target).json
    assert [states(changed)[name] for name in ("Weights", "Calibration", "Replay")] == ["reused", "done", "done"]
    assert (Path(found["served"]) / "README.md").read_text() == "mine" and changed["served"] != found["served"]


@pytest.mark.slow
def test_a_stated_config_is_served_as_it_is_and_an_edited_one_is_exported(lens, models):
    pair = api.open_pair(str(models.trained), str(models.target))
    found = api.checkup(pair, prompts=texts(24), max_new_tokens=16, card="L4")
    assert (found.outcome, json.loads(found.command[-1])["model"]) == ("ready", str(models.trained))
    assert [step.state for step in found.steps if step.name in ("Calibration", "Export")] == ["not needed"] * 2
    assert lens("runs", "show", found.run_id).out.endswith(f"{found.verdict}\n{shlex.join(found.command)}\n")
    edited = api.checkup(pair, found.config.with_values({"rms_norm_eps": 2e-6}), prompts=texts(24), max_new_tokens=16)
    assert json.loads(edited.command[-1])["model"] != str(models.trained)


@pytest.mark.slow
def test_a_useless_or_broken_drafter_gets_no_command(checked, models, tmp_path):
    weak = checked(models.untrained, "--bare")
    assert (weak.status, weak.json["outcome"], weak.json["command"], weak.json["served"]) == (1, "weak", None, None)
    broken = checked(changed_copy(models.trained, tmp_path / "broken", {DOWN: lambda values: values / 0}))
    assert (broken.status, broken.json["outcome"], broken.json["command"]) == (1, "faulty", None)
    assert states(broken.json)["Replay"] == "skipped"


def test_what_cannot_run_is_named_and_the_rest_runs(lens, tmp_path):
    outcome = lens("checkup", *SHAPES, "--json")
    found = outcome.json
    assert (outcome.status, found["outcome"], found["acceptance_length"]) == (0, "unknown", None)
    assert [name for name, state in states(found).items() if state == "done"] == ["Review", "Memory"]
    assert "no weights" in found["steps"][2]["text"] and "EXPORTED_DRAFTER" in found["command"][-1]
    small = lens("checkup", *SHAPES, "--card", "L40S", "--json").json
    assert small["command"] is None and "2 × L40S" in small["why_no_command"]
    assert lens("checkup", *SHAPES, "-o", tmp_path / "report.txt").status == 2 and len(runs.recent_runs()) == 2


@pytest.mark.slow
def test_a_stop_ends_the_job_under_it_and_the_same_request_goes_on(models):
    pair = api.open_pair(str(models.trained), str(models.target))
    request = checkup_request(pair, api.generate_config(pair), prompts=asking(*texts(24)), max_new_tokens=16)
    job = start_job(CHECKUP, request)
    eventually(lambda: (runs.load_run(job.run_id).progress.stage or "").startswith("Replay: "))
    job.stop()
    assert [run.status for run in runs.recent_runs()] == ["stopped", "finished", "stopped"]
    assert job.result().verdict is None and "partial (stopped)" in CHECKUP.report(job.result().run).verdict[0]
    (again := start_job(CHECKUP, request)).wait(lambda *_: None)
    assert (again.result().outcome, again.result().facts.steps[1].state) == ("ready", "reused")
