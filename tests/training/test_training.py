"""`track` and `evaluate`."""

import csv
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dflash_core import api
from dflash_core.benchmark.summary import summarise
from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.speculation import Speculation
from dflash_core.jobs.launch import start_job
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.runs.request import JobRequest, Method
from dflash_core.store import runs, traces
from dflash_core.store.run_record import DEVICE, Ending, Status
from dflash_core.target.target import read_target
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.training.results import load_training
from dflash_core.training.scorer import ANCHORS, CheckpointScorer
from scripts.dashboard import eventually
from scripts.reporter import MemoryReporter
from tests.support.ggufs import tiny_drafter, tiny_target
from tests.support.in_process import contender_at, ran
from tests.support.jobs import asking
from tests.support.values import DOWN, changed_copy, with_nan

TEXTS = [f"Prompt {number}" for number in range(6)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    tiny_target(target := folder / "target", "qwen3.5", mtp=True)
    (prompts := folder / "prompts.txt").write_text("\n".join(TEXTS))
    work = ["--target", target, "--prompts", prompts, "--max-new-tokens", 16]
    return SimpleNamespace(target=target, drafter=tiny_drafter(folder / "drafter", target), work=work)


def save_step(tiny, folder, step, change=None):
    return changed_copy(tiny.drafter, folder / f"checkpoint-{step}", {DOWN: change or (lambda weight: weight * step)})


def statuses(run_id):
    return {row.step: row.status for row in load_training(run_id).curve.rows}


def test_each_checkpoint_is_judged_once_and_a_bad_one_is_passed_over(lens, tiny, tmp_path):
    folder = tmp_path / "run"
    for step in (1, 2, 3, 4):
        save_step(tiny, folder, step)
    (folder / "checkpoint-2" / "config.json").unlink()
    os.truncate(folder / "checkpoint-4" / "model.safetensors", 9000)
    save_step(tiny, folder, 5, with_nan)
    torch.save({"settings": folder}, folder / "step-6.pt")
    shutil.copytree(folder / "checkpoint-3", folder / "checkpoint-10")
    logs = ["--jsonl", tmp_path / "log.jsonl", "--tensorboard", tmp_path / "board"]

    outcome = lens("track", folder, *tiny.work, *logs, "--json")
    assert outcome.status == 0, outcome.err
    found = outcome.json
    rows = {row["step"]: row for row in found["checkpoints"]}
    assert [(step, row["status"]) for step, row in rows.items()] == [
        *((step, "scored") for step in (1, 2, 3)), (4, "incomplete"), (5, "broken"), (6, "unsupported"), (10, "scored")
    ]  # fmt: skip
    assert DOWN in rows[5]["reason"] and rows[5]["acceptance_length"] is None and found["is_healthy"] is False
    assert "those of step 3" in rows[10]["reason"] and "restricted loader" in rows[6]["reason"]
    assert found["best"] in found["checkpoints"] and found["reference"]["name"] == "MTP"
    assert found["best"]["acceptance_length"] == max(row["acceptance_length"] or 0 for row in rows.values())
    assert found["best"]["location"] in found["commands"][0] and "guessed" not in outcome.err
    pair = open_pair(str(folder / "checkpoint-3"), str(tiny.target))
    live = summarise(
        ran(pair, prompts=asking(*TEXTS), max_new_tokens=16, others=[Method.MTP], draft_lengths=[4]).records
    )
    ours = [rows[3]["acceptance_length"], found["reference"]["acceptance_length"]]
    assert ours == [each.acceptance_length.value for each in live if each.acceptance_length]

    # Anything that was scored again would record the trace again.
    shutil.rmtree(folder / "checkpoint-1"), lens("traces", "--clear")
    again = lens("track", folder, *tiny.work, *logs, "--json").json
    assert not traces.trace_files() and again["checkpoints"][0]["status"] == "vanished"
    assert [row["log_likelihood"] for row in again["checkpoints"]] == [row["log_likelihood"] for row in rows.values()]
    assert [json.loads(line)["step"] for line in (tmp_path / "log.jsonl").read_text().splitlines()] == [*rows, 1]
    events = EventAccumulator(str(tmp_path / "board" / "dflash-lens")).Reload().Scalars("acceptance_length")
    assert [(each.step, each.value) for each in events] == [
        (s, pytest.approx(rows[s]["acceptance_length"])) for s in (1, 2, 3, 10)
    ]
    assert "Not healthy" in lens("runs", "show", 2).out

    logged = api.evaluate(folder / "checkpoint-3", tiny.target, prompts=TEXTS, max_new_tokens=16)
    assert (logged["step"], logged["acceptance_length"], logged["reference_acceptance_length"]) == (3, *ours)
    assert {type(value) for value in logged.values()} == {int, float} and not traces.trace_files()
    with pytest.raises(api.RunError, match=f"checkpoint-5 is broken.*{DOWN}"):
        api.evaluate(folder / "checkpoint-5", tiny.target, prompts=TEXTS)


def test_a_watcher_keeps_off_the_gpus_and_the_queue_and_loads_its_trace_once(tiny, tmp_path, gpus):
    gpus({})
    (folder := tmp_path / "run").mkdir()
    options = {"prompts": asking(*TEXTS), "max_new_tokens": 16, "watch": True}
    watcher = start_job(
        TRAINING, training_request([str(folder)], read_target(open_model(str(tiny.target))), "none", **options)
    )
    save_step(tiny, folder, 1)
    eventually(lambda: statuses(1) == {1: "scored"})
    run = runs.load_run(1)
    assert run.facts.hardware.startswith("no GPU") and not run.facts.notes
    assert not any(name.startswith(DEVICE) for name in run.holds)

    other = runs.create_run("benchmark", None, None, "{}", [DEVICE + "cpu"])
    for path in traces.trace_files():
        path.unlink()
    save_step(tiny, folder, 2)
    eventually(lambda: runs.load_run(1).progress.stage.startswith(f"Queued behind run {other}"))
    assert statuses(1) == {1: "scored", 2: "waiting"}
    runs.end_run(other, Ending(Status.FINISHED))
    shutil.rmtree(folder / "checkpoint-1")
    eventually(lambda: statuses(1) == {1: "vanished", 2: "scored"})
    watcher.stop()
    assert runs.load_run(1).status == "stopped" and not traces.trace_files()


def test_the_log_likelihood_is_the_drafters_own(tiny):
    contender = contender_at(tiny.drafter, tiny.target)
    scorer = CheckpointScorer(
        contender.target, JobRequest(prompts=asking("a", "longer"), max_new_tokens=12), MemoryReporter()
    )
    found, loaded = scorer.score(contender, 4).likelihoods, scorer.prepare(contender.taps)
    proposer, terms = load_source(contender, loaded.embedding, loaded.fast_head, no_progress).source, []
    for each in loaded.sequences:
        for anchor in (each.prompt_length + 11 * place // ANCHORS for place in range(ANCHORS)):
            drafting = proposer.begin(0, 99)
            drafting.extend(each.outputs(proposer.taps)[:anchor], each.following[:anchor])
            logits = drafting.propose(each.tokens[anchor : anchor + 1], Speculation(proposer, 4), 4)[1]
            wanted = each.tokens[anchor + 1 : anchor + 5]
            terms += [(0.8**i, logits.log_softmax(-1)[i, token].item()) for i, token in enumerate(wanted)]
    assert sum(found) / 2 == pytest.approx(sum(w * value for w, value in terms) / sum(w for w, _ in terms), rel=1e-4)


def test_what_cannot_be_followed_is_refused_before_a_job_starts(lens, tiny, tiny_ggufs, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Keep me")
    for asked, cause in (
        ([tmp_path, *tiny.work], "holds no checkpoint"),
        ([tmp_path / "typo", *tiny.work], "does not exist"),
        ([tiny.drafter, *tiny.work, "--gpu", 3], "no GPU 3"),
        ([tiny.drafter, *tiny.work, "--jsonl", notes], "not a JSON Lines file"),
        ([tiny.drafter, "--target", tiny_ggufs.target_folder, "--against", "mtp"], "has no MTP head"),
    ):
        outcome = lens("track", *asked)
        assert outcome.status == 2 and cause in outcome.err
    assert not runs.recent_runs() and notes.read_text() == "Keep me"


def test_a_training_run_exports_like_the_others_and_its_best_is_kept(lens, tiny, tmp_path):
    for step in (1, 2):
        save_step(tiny, folder := tmp_path / "=run", step)
    for place, cause in ((folder / "best", "would count as a step"), (tiny.drafter, "not an empty folder")):
        assert cause in lens("track", folder, *tiny.work, "--keep-best", place).err
    found = lens("track", folder, *tiny.work, "--keep-best", kept := tmp_path / "best", "--json").json
    assert (kept / "model.safetensors").read_bytes() == Path(
        found["best"]["location"], "model.safetensors"
    ).read_bytes()
    rows = list(csv.DictReader(lens("runs", "export", 1, "--format", "csv").out.lstrip("\ufeff").splitlines()))
    assert [float(row["acceptance_length"]) for row in rows] == [
        row["acceptance_length"] for row in found["checkpoints"]
    ]
    page = lens("runs", "export", 1, "--format", "html").out
    assert "Acceptance length by step" in page and "checkpoint-2" in page and "The best is step" in page
