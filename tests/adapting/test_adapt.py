"""Whole jobs, on a tiny target whose answers can be learnt in seconds."""

import json
import shutil
from types import SimpleNamespace

import pytest

from dflash_core import api
from dflash_core.adapting.kind import ADAPTATION
from dflash_core.adapting.request import adapt_request
from dflash_core.adapting.splitting import Part
from dflash_core.checkpoint.digest import present_digest
from dflash_core.jobs.launch import start_job
from dflash_core.pair.pair import open_model
from dflash_core.store import runs
from dflash_core.store.traces import trace_files
from scripts.dashboard import eventually
from tests.support.adapting import MARK, learnable_target, prompts_file, stated, texts
from tests.support.families import family_drafter
from tests.support.files import contents, mode_of
from tests.support.ggufs import DFLASH2, VOCABULARY, tiny_drafter
from tests.support.jobs import asking, ended, worker_of
from tests.support.pages import rendered, text_of
from tests.support.values import DOWN, changed_copy


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    target = learnable_target(tmp_path_factory.mktemp("learnable") / "target")
    return {"target": target, "drafter": stated(tiny_drafter(target.with_name("drafter"), target))}


@pytest.fixture
def job(lens, models, tmp_path):
    job = SimpleNamespace(out=tmp_path / "out", **models)
    work = ["--prompts", prompts_file(tmp_path / "prompts.txt"), "--max-new-tokens", 16]
    job.run = lambda *more: lens("adapt", job.drafter, "--target", job.target, "-o", job.out, *work, *more)
    return job


@pytest.mark.parametrize("family", ["dflash", "dspark", "eagle3"])
def test_a_better_drafter_is_exported_and_drafts_as_was_reported(lens, job, tmp_path, family):
    if family != "dflash":
        job.drafter = stated(family_drafter(tmp_path / "drafter", job.target, family, range(VOCABULARY)))
    before, outcome = contents(job.drafter), job.run("--steps", 30, "--json")
    assert outcome.status == 0, outcome.err
    found = outcome.json
    assert (found["outcome"], found["exported"]) == ("better", str(job.out))
    assert found["split"] == {"train": 24, "choose": 8, "judge": 8} and found["others"]["set"] == "built-in"
    assert contents(job.drafter) == before and MARK.encode() not in b"".join(contents(job.out).values())
    assert "may reflect" in found["verdict"][-1] and str(job.out) in found["commands"][0]

    config = json.loads((job.out / "config.json").read_text())
    record = config["dflash_lens_adapted"]
    assert (record["parent"]["sha256"], record["step"]) == (present_digest(open_model(str(job.drafter))), found["step"])
    checked = [
        lens("check", each, "--target", job.target, "--json").json["verdicts"] for each in (job.drafter, job.out)
    ]
    assert checked[0] == checked[1] and config["dflash_lens_target"]["samples"]

    request = ADAPTATION.result(1).request
    judges = [request.prompts[index] for index in request.indexes(Part.JUDGE)]
    live = api.benchmark(api.open_pair(str(job.out), str(job.target)), prompts=judges, max_new_tokens=16)
    assert live.acceptance_length.value == pytest.approx(found["after"])
    assert found["verdict"][0] in lens("runs", "show", 1).out


def test_only_a_better_one_is_exported_unasked(job, tmp_path):
    """The prompts that judge it have answers of another kind than all others, so it learns and yet gains nothing."""
    pair = api.open_pair(str(job.drafter), str(job.target))
    split = adapt_request(pair, api.generate_config(pair), prompts=asking(*texts(40)), max_new_tokens=16, output="x")
    judges = {split.prompts[index].text for index in split.indexes(Part.JUDGE)}
    answers = {text: "0123456789" if text in judges else "x" * 12 for text in texts(40)}
    rows = [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": own}]}
        for text, own in answers.items()
    ]
    (tmp_path / "answered.jsonl").write_text("\n".join(map(json.dumps, rows)))
    timid = ["--steps", 10, "--prompts", tmp_path / "answered.jsonl", "--answers-from-file", "--json"]
    outcome = job.run(*timid)
    assert outcome.out, outcome.err
    assert (outcome.status, outcome.json["outcome"], job.out.exists()) == (1, "inconclusive", False)
    assert outcome.json["step"] and "--export-anyway" in outcome.err
    again = job.run(*timid, "--export-anyway")
    assert "It is judged again" in again.err and "Training" not in again.err and job.out.exists()
    assert again.json["curve"] == outcome.json["curve"] and "already" not in again.err
    assert job.run(*timid).status == 2


def test_kept_prompts_are_mixed_in_and_judged_and_minutes_end_it(job, tmp_path):
    found = job.run("--keep", prompts_file(tmp_path / "kept.txt", 20, seed=1), "--minutes", 0.02, "--json").json
    assert (found["others"]["set"], found["others"]["prompts"]) == ("kept", 5)
    assert found["curve"][-2]["seconds"] < 1.2 <= found["curve"][-1]["seconds"]
    assert found["curve"][-1]["kept_acceptance_length"] > found["curve"][0]["kept_acceptance_length"]


def test_a_guessed_config_that_drafts_badly_is_refused_before_most_is_traced(job):
    outcome = job.run("--bare", "--set", "block_size=5", "--json")
    assert (outcome.status, "Calibrate it first" in outcome.err) == (2, True) and not outcome.out
    assert (
        not ADAPTATION.result(1).points
        and len(trace_files()) == 1 + len(ADAPTATION.result(1).request.prompts) - 32
        and not job.out.exists()
    )


def test_a_guess_that_the_user_confirms_is_one_no_longer(job):
    known = ["--set", "target_layer_ids=[0,3]", "--set", "mask_token_id=259"]
    assert job.run("--bare", "--set", "block_size=5", *known, "--steps", 1).status == 1


def test_a_loss_that_is_not_finite_ends_it_by_name(job):
    outcome = job.run("--learning-rate", 1e30)
    assert (outcome.status, job.out.exists()) == (1, False) and "The loss went to nan" in outcome.err


def test_what_cannot_work_is_refused_before_a_job_starts(lens, job, gpus, large_pair, tmp_path):
    def refusal(*options):
        outcome = job.run(*options)
        assert outcome.status == 2 and not runs.recent_runs(), outcome.err
        return outcome.err

    assert "there are 12" in refusal("--limit", 12)
    assert "Steps must be at least 1" in refusal("--steps", 0)
    assert "drafter's own folder" in refusal("-o", job.drafter, "--force")
    assert "is not empty" in refusal("-o", tmp_path, "--hand-over")
    assert "--prompts" in lens("adapt", job.drafter, "--target", job.target, "-o", job.out).err
    job.drafter = tiny_drafter(tmp_path / "second", job.target, **DFLASH2)
    assert "--hand-over" in refusal()
    gpus({"gib": 24}, {"gib": 24})
    job.drafter, job.target = large_pair
    assert "Training this drafter does not fit one device" in refusal()


@pytest.mark.slow
def test_a_killed_job_keeps_its_best_step_and_goes_on_from_it(lens, job):
    pair = api.open_pair(str(job.drafter), str(job.target))
    options = {"output": str(job.out), "max_new_tokens": 16, "steps": 80}
    request = adapt_request(pair, api.generate_config(pair), asking(*texts(40)), **options)
    first = start_job(ADAPTATION, request)
    eventually(lambda: first.result().facts.saved_step or not first.result().run.is_active)
    worker_of(first.run_id).kill()
    assert ended(first.run_id).status == "failed" and "is kept" in first.result().verdict[0]
    assert lens("check", runs.run_folder(first.run_id) / "best", "--target", job.target).status == 0
    for page in ("Adapt", "Training"):
        assert "is kept" in text_of(rendered(page, drafter=job.drafter, target=job.target).info)

    found = api.adapt(pair, prompts=texts(40), **options)
    before, after = first.result().points, (second := ADAPTATION.result(found.run_id)).points
    taken = int(second.run.facts.notes[0].split()[1].strip(","))
    assert [each for each in after if each.step <= taken] == [each for each in before if each.step <= taken]
    assert (found.outcome, after[-1].step, found.exported) == ("better", 80, job.out)
    assert [each.step for each in after] == sorted({each.step for each in after})


def test_a_drafter_that_was_calibrated_for_another_target_is_adapted_and_the_warning_offers_that(lens, job, tmp_path):
    base, pair = job.target, api.open_pair(str(job.drafter), str(job.target))
    on = {
        "weights": present_digest(pair.drafter.checkpoint)[:16],
        "target": present_digest(pair.target.checkpoint)[:16],
    }
    origins = dict.fromkeys(("target_layer_ids", "mask_token_id"), api.Provenance(api.Origin.MEASURED, "won", [], on))
    job.drafter = api.export_drafter(pair, api.generate_config(pair).with_values({}, origins), tmp_path / "served")
    job.target = changed_copy(base, tmp_path / "tuned", {f"model.layers.0.{DOWN.split('.', 2)[2]}": lambda w: w * 1.5})
    assert "adapt the drafter" in lens("check", job.drafter, "--target", job.target).out
    assert job.run("--steps", 30).status == 0
    assert (
        "another target" not in (checked := lens("check", job.out, "--target", job.target).out)
        and "guess" not in checked
    )


def test_a_hand_over_is_private_and_its_data_reads_back_as_a_trace(lens, job, tiny_ggufs):
    outcome = job.run("--hand-over", "--json")
    training, tracking = outcome.json["commands"]
    assert (outcome.status, mode_of(job.out), training.split()[0]) == (0, 0o700, "torchrun") and " track " in tracking
    stored = ["--trace-folder", job.out / "data", "--trace-layers", "1,3,4", "--engine", "replay", "--json"]
    assert lens("bench", job.out / "start", "--target", job.target, *stored).json["variants"][0]["requests"] == 32
    shutil.rmtree(job.out)
    job.target = tiny_ggufs.target
    assert "speculators reads the target's files" in job.run("--hand-over").err


@pytest.mark.slow
def test_with_nothing_to_learn_it_is_called_better_at_most_twice_in_twenty(job, tmp_path):
    options = {"max_new_tokens": 16, "export_anyway": True}
    learnt = api.adapt(
        api.open_pair(str(job.drafter), str(job.target)), prompts=texts(1000, 1), steps=1500, output=job.out, **options
    )
    pair = api.open_pair(str(learnt.exported), str(job.target))
    outcomes = [
        api.adapt(
            pair, prompts=texts(50, 2 + seed), steps=30, seed=seed, output=tmp_path / str(seed), **options
        ).outcome
        for seed in range(20)
    ]
    print(learnt.verdict, outcomes)
    assert learnt.outcome == "better" and outcomes.count("better") <= 2
