"""A training curve keeps all that it saw, and belongs to one run. The watcher runs here, one look at a time."""

import hashlib
import json
import random
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.prompts.reading import load_prompts
from dflash_core.runs.request import JobRequest
from dflash_core.store import runs
from dflash_core.store.run_record import Ending, Status
from dflash_core.target.target import read_target
from dflash_core.training.follower import Follower
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.training.logs import TensorBoardLog
from dflash_core.training.results import load_training
from dflash_core.training.scorer import CheckpointScorer
from scripts.reporter import MemoryReporter
from tests.support.files import write_json
from tests.support.in_process import contender_at
from tests.support.jobs import asking
from tests.support.values import DOWN, change_a_value, changed_copy, overwrite_keeping_times, with_nan

WEIGHTS = "model.safetensors"


class Watcher:
    def __init__(self, folder, target, **options):
        self.folder, self.target, self.options, self.run_id = (
            folder,
            read_target(open_model(str(target))),
            options,
            None,
        )
        folder.mkdir()
        self.restart()

    def restart(self, **changes):
        self.stop()
        request = training_request([str(self.folder)], self.target, "none", watch=True, **self.options | changes)
        TRAINING.check(request)
        self.run_id = runs.create_run(TRAINING.name, request.subject, request.target, request.model_dump_json(), [])
        runs.run_folder(self.run_id).mkdir()
        self.follower = Follower(request, StoreReporter(self.run_id, "", {}))
        self.follower.recall()

    def stop(self):
        if self.run_id:
            runs.end_run(self.run_id, Ending(Status.STOPPED))

    def look(self):
        """Twice, since only what has stood still is judged."""
        self.follower.scan(), self.follower.scan()
        return self.result

    @property
    def result(self):
        return TRAINING.as_json(self.run_id, details=False)

    def save(self, source, step, name=None):
        folder = shutil.copytree(source, self.folder / (name or f"checkpoint-{step}"), dirs_exist_ok=True)
        write_json(folder / "trainer_state.json", {"global_step": step})
        return folder

    def empty(self):
        for path in self.folder.iterdir():
            shutil.rmtree(path)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """The demo drafter, and ever worse copies of it."""
    folder, noise = tmp_path_factory.mktemp("weights"), torch.Generator().manual_seed(0)

    def noisy(share):
        return lambda w: (w + share * w.std() * torch.randn(w.shape, generator=noise)).to(w.dtype)

    layers = [DOWN, DOWN.replace("1", "0")]
    changes = {"good": noisy(0), "fair": noisy(2), "poor": noisy(30), "worse": noisy(31), "nan": with_nan}
    return {name: changed_copy(DEMO_FOLDER, folder / name, dict.fromkeys(layers, f)) for name, f in changes.items()}


@pytest.fixture
def watcher(tmp_path, shared_traces, demo_target):
    return Watcher(tmp_path / "run", DEMO_TARGET, prompts=load_prompts(DEMO_PROMPTS), max_new_tokens=24)


def states(found, key="checkpoints"):
    return [(row["step"], row["status"]) for row in found[key]]


def is_fallen(found):
    return (found["trend"], found["is_healthy"]) == ("falling", False)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["seen empty", "while nobody watched", "over the old run"])
def test_a_run_that_starts_anew_gets_a_curve_of_its_own(watcher, weights, tmp_path, way):
    old, board = {100: "worse", 200: "poor", 300: "fair", 1000: "good"}, TensorBoardLog(tmp_path / "board", [])
    for step, name in old.items():
        watcher.save(weights[name], step)
    assert watcher.look()["trend"] == "rising"
    board.add([], load_training(watcher.run_id).curve)
    if way != "over the old run":
        watcher.empty()
    if way == "seen empty":
        emptied = watcher.look()
        assert (emptied["is_healthy"], emptied["trend"], emptied["commands"]) == (None, "inconclusive", [])
    for step, name in {100: "good", 200: "fair", 300: "poor"}.items():
        watcher.save(weights[name], step)
        if way != "while nobody watched":
            watcher.look()
    watcher.restart()
    found = watcher.look()
    assert states(found) == [(100, "scored"), (200, "scored"), (300, "scored")] and is_fallen(found)
    assert [(row["step"], row["set_apart"]) for row in found["set_apart"]] == [(step, "earlier run 1") for step in old]
    board.add([], load_training(watcher.run_id).curve)
    board.close()
    events = EventAccumulator(str(tmp_path / "board" / "dflash-lens")).Reload().Scalars("acceptance_length")
    assert [each.value for each in events] == pytest.approx([row["acceptance_length"] for row in found["checkpoints"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "fate", ["deleted slowly", "overwritten", "same size and time", "length typed", "config typed"]
)
def test_the_peak_stays_on_the_curve_and_nothing_worse_is_served_in_its_place(watcher, weights, fate):
    peak, _ = watcher.save(weights["good"], 100), watcher.save(weights["poor"], 200)
    before = watcher.look()
    assert str(peak) in before["commands"][0]
    if fate == "overwritten":
        watcher.save(weights["worse"], 100)
    elif fate == "same size and time":
        overwrite_keeping_times(peak / WEIGHTS, (weights["worse"] / WEIGHTS).read_bytes())
    else:
        for file in sorted(peak.iterdir()):
            file.unlink()
            assert is_fallen(watcher.look())
        peak.rmdir()
    if fate.endswith("typed"):
        config = json.loads((DEMO_FOLDER / "config.json").read_text())
        watcher.restart(**{"drafts": before["drafts"]} if fate == "length typed" else {"config": config})
    found = watcher.look()
    assert found["checkpoints"][0]["acceptance_length"] == before["best"]["acceptance_length"]
    assert states(found)[0] == (100, "vanished") and is_fallen(found) and not found["set_apart"]
    assert len(found["checkpoints"]) == 2 + (fate in ("overwritten", "same size and time"))
    assert found["commands"] == [] and "step 100, was deleted or overwritten" in found["why_no_commands"]


def test_scores_under_another_draft_length_stay_off_the_curve_and_are_named(watcher, weights):
    watcher.save(weights["good"], 100), watcher.save(weights["poor"], 200), watcher.look()
    shutil.rmtree(watcher.folder / "checkpoint-100")
    watcher.restart(drafts=2)
    found = watcher.look()
    assert states(found) == [(200, "scored")] and "lacks 1 checkpoint" in found["remarks"][0]


@pytest.mark.parametrize("first", ["weights", "state"])
def test_each_save_into_one_folder_is_a_point_and_the_best_can_be_kept(watcher, weights, tmp_path, first):
    watcher.restart(keep_best=str(kept := tmp_path / "best"))
    latest = watcher.save(weights["good"], 100, "latest")
    watcher.look()
    for step, name in {200: "fair", 300: "poor"}.items():
        if first == "weights":
            shutil.copy(weights[name] / WEIGHTS, latest)
        else:
            write_json(latest / "trainer_state.json", {"global_step": step})
        watcher.look(), watcher.save(weights[name], step, "latest"), watcher.look()
    watcher.restart(keep_best=str(kept))
    found = watcher.look()
    assert states(found) == [(100, "vanished"), (200, "vanished"), (300, "scored")] and is_fallen(found)
    assert found["best"]["step"] == 100 and all(str(kept) in command for command in found["commands"][:2])
    assert (kept / WEIGHTS).read_bytes() == (weights["good"] / WEIGHTS).read_bytes()
    watcher.restart()
    assert watcher.look()["commands"] == []


def test_a_break_stays_when_its_checkpoint_is_deleted(watcher, weights):
    watcher.save(weights["good"], 100)
    broken = watcher.save(weights["nan"], 200)
    watcher.look(), shutil.rmtree(broken), watcher.look(), watcher.restart()
    found = watcher.look()
    assert states(found) == [(100, "scored"), (200, "broken")] and found["checkpoints"][1]["is_gone"]
    assert found["is_healthy"] is False and DOWN in found["verdict"][0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (shutil.rmtree, "was deleted"),
        (lambda best: change_a_value(best / WEIGHTS), "holds other weights now"),
        (
            lambda best: write_json(c := best / "config.json", json.loads(c.read_text()) | {"rms_norm_eps": 0.1}),
            "config",
        ),
    ],
)
def test_no_command_serves_a_path_that_changed_after_the_job_ended(lens, watcher, weights, change, reason):
    best = watcher.save(weights["good"], 100)
    watcher.look(), watcher.stop()
    assert "To serve it" in lens("runs", "show", 1).out
    change(best)
    assert watcher.result["commands"] == [] and reason in watcher.result["why_no_commands"]
    assert "Nothing to serve" in (out := lens("runs", "show", 1).out) and "vllm serve" not in out


@pytest.fixture(scope="module")
def pool(tiny_ggufs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    copies = (
        changed_copy(tiny_ggufs.drafter_folder, folder / str(n), {DOWN: lambda w, n=n: w * (1 + n / 8)})
        for n in range(60)
    )
    return {hashlib.sha256((each / WEIGHTS).read_bytes()).hexdigest(): each for each in copies}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_trainer_does_no_score_is_lost_and_none_is_shown_for_other_weights(tiny_ggufs, pool, tmp_path, seed):
    work, dice = {"prompts": asking(*"abcde"), "max_new_tokens": 8}, random.Random(seed)
    watcher, target = Watcher(tmp_path / "run", tiny_ggufs.target_folder, **work), tiny_ggufs.target_folder
    scorer = CheckpointScorer(watcher.target, JobRequest(**work), MemoryReporter())
    unused, saved_as, seen, true_scores = dice.sample(sorted(pool), len(pool)), {}, set(), {}
    step = attempt = 0

    def on_disk(location):
        path = tmp_path / location / WEIGHTS
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None

    def check():
        found, stored = watcher.look(), load_training(watcher.run_id)
        scored = [row for row in stored.rows if row.score]
        seen.update({on_disk(folder) for folder in watcher.folder.iterdir()} & pool.keys())
        assert sorted(row.digest for row in scored) == sorted(seen)
        for row in scored:
            if row.digest not in true_scores:
                true_scores[row.digest] = scorer.score(contender_at(pool[row.digest], target), 4).likelihoods
            assert row.score.likelihoods == pytest.approx(true_scores[row.digest])
            assert (row.status == "scored") == (on_disk(row.location) == row.digest)
            assert row.step in (saved_as[row.digest][1], None)
        if found["commands"]:
            assert on_disk(found["best"]["location"]) == found["best"]["digest"]

    def save(at, name=None):
        saved_as[digest := unused.pop()] = (attempt, at)
        return watcher.save(pool[digest], at, name)

    def step_of(folder):
        return saved_as[on_disk(folder)][1]

    for _ in range(30):
        present = sorted(watcher.folder.iterdir(), key=step_of)
        action = dice.choices(["save", "latest", "overwrite", "rotate", "delete slowly", "anew"], [5, 2, 2, 2, 2, 1])[0]
        if action in ("save", "latest") or not present:
            folder = save(step := step + 100, "latest" if action == "latest" else None)
            if dice.random() < 0.3:  # Caught in the middle.
                whole = (folder / WEIGHTS).read_bytes()
                (folder / WEIGHTS).write_bytes(whole[:9000])
                check()
                (folder / WEIGHTS).write_bytes(whole)
        elif action == "overwrite":
            saved_as[digest := unused.pop()] = (attempt, step_of(folder := dice.choice(present)))
            overwrite_keeping_times(folder / WEIGHTS, (pool[digest] / WEIGHTS).read_bytes())
        elif action == "rotate":
            shutil.rmtree(present[0])
        elif action == "delete slowly":
            files = sorted((folder := dice.choice(present)).iterdir())
            for file in dice.sample(files, len(files)):
                file.unlink()
                check()
            folder.rmdir()
        else:
            watcher.empty()
            step, attempt = 0, attempt + 1
        if dice.random() < 0.25:
            watcher.restart()
        if dice.random() < 0.8:
            check()
    check()


def test_tensorboard_keeps_later_steps_when_an_earlier_one_is_saved_again(watcher, weights, tmp_path):
    board = TensorBoardLog(tmp_path / "board", [])
    for step, name in ((100, "worse"), (200, "poor"), (300, "fair"), (400, "good"), (200, "fair")):
        watcher.save(weights[name], step)
        found = watcher.look()
        board.add([], load_training(watcher.run_id).curve)
    board.close()
    present = {row["step"]: row["acceptance_length"] for row in found["checkpoints"] if not row["is_gone"]}
    events = EventAccumulator(str(tmp_path / "board" / "dflash-lens")).Reload().Scalars("acceptance_length")
    assert [each.step for each in events] == [100, 200, 300, 400]
    assert [each.value for each in events] == pytest.approx(list(present.values()))
