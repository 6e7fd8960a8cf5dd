"""What the real trainers write, while they write it."""

import json
import shlex
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from dflash_core.api import generate_config, open_pair
from dflash_core.jobs.launch import start_job
from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_model
from dflash_core.store import runs
from dflash_core.store.run_record import RESULT
from dflash_core.target.target import read_target
from dflash_core.training.kind import TRAINING, training_request
from dflash_core.training.records import StepRow
from dflash_core.training.serving import serving_of
from scripts.dashboard import eventually
from scripts.gguf_targets import write_target
from tests.support.asking import served_steps
from tests.support.ggufs import COMMAND, tiny_target
from tests.support.in_process import ran
from tests.support.jobs import asking
from tests.support.tiny import VOCABULARY, save_target, tiny_model
from tests.support.trainers import SERVABLE, record_answers, train

pytestmark = pytest.mark.engines

TOKENS = torch.randint(4, VOCABULARY, (6, 4), generator=torch.manual_seed(1)).tolist()
TEXTS = [" ".join(map(str, each)) for each in TOKENS]
NEW_TOKENS = 28
PASSAGE = (
    "A prompt of a usual length, in which the one more entry of llama.cpp's MTP context has its usual weight. " * 2
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    model, folder = tiny_model("qwen3", **SERVABLE), tmp_path_factory.mktemp("trainers")
    return SimpleNamespace(
        target=save_target(model, folder / "target"), answers=record_answers(model, folder / "answers")
    )


def watched(trainer, target, answers, folder, texts=TEXTS, **options):
    """The steps in the order in which they were scored while it trained, and the commands that serve the best."""
    folder.mkdir()
    options |= {"prompts": asking(*texts), "max_new_tokens": NEW_TOKENS, "watch": True}
    watcher = start_job(TRAINING, training_request([str(folder)], read_target(open_model(str(target))), **options))

    def scored():
        rows = map(StepRow.model_validate_json, runs.entries(watcher.run_id, RESULT))
        return [row for row in rows if row.status not in ("waiting", "incomplete")]

    try:
        train(trainer, target, answers, folder)
        eventually(lambda: len(scored()) >= 3 and runs.load_run(watcher.run_id).progress.stage.startswith("Waiting"))
    finally:
        watcher.stop()
    assert {row.status for row in scored()} == {"scored"} and len(open_model(str(folder)).siblings) == 3
    return [row.step for row in scored()], list(map(shlex.split, serving_of(watcher.result()).commands))


def length(steps):
    """Without each answer's last step, in which vLLM accepts past the limit."""
    counts = [count for each in steps for count in each[:-1]]
    return 1 + sum(counts) / len(counts)


def test_each_step_of_speculators_and_specforge_is_scored_once_and_the_best_is_served(lens, tiny, tmp_path):
    pairs = []
    for trainer, expected in (("speculators_dflash", [22, 44, 66]), ("specforge", [24, 48, 72])):
        steps, (exporting, *_) = watched(trainer, tiny.target, tiny.answers, tmp_path / trainer)
        assert steps == expected
        served = tmp_path / f"{trainer}-served"
        assert lens(*exporting[1:-1], served).status == 0
        pairs.append(open_pair(str(served), str(tiny.target)))
    for pair, served in zip(pairs, served_steps(pairs, TOKENS, NEW_TOKENS), strict=True):
        records = ran(pair, prompts=asking(*TEXTS), max_new_tokens=NEW_TOKENS, engine="replay").records
        own = length([record.acceptance.by_step for record in records])
        print(f"{pair.drafter.checkpoint.name}: {length(served):.3f} on vLLM, {own:.3f} replayed")
        assert own > 1.3 and length(served) == pytest.approx(own, rel=0.01)

    def settings(folder):
        config = generate_config(open_pair(str(folder), str(tiny.target)))
        return config["target_layer_ids"], config["mask_token_id"], config["block_size"], config.origins["rope_theta"]

    # SpecForge saves no config. Its state names one by path and digest, and repeats some of its settings.
    *stated, theta = settings(tmp_path / "specforge")
    assert stated == [[0, 2], 3, 4] and theta.evidence == "stated in draft.json"
    (tmp_path / "specforge-data/draft.json").write_text(json.dumps({"rope_theta": 1}))
    *recorded, theta = settings(tmp_path / "specforge")
    assert recorded == stated and theta.origin == "guess"


def test_modelopts_checkpoints_export_as_its_own_exporter_writes_them(lens, tiny, tmp_path):
    run = train("modelopt", tiny.target, tiny.answers, tmp_path / "run")
    (prompts := tmp_path / "prompts.txt").write_text("\n".join(TEXTS))
    for name in ("dflash", "dspark"):
        work = ["--target", tiny.target, "--prompts", prompts, "--max-new-tokens", NEW_TOKENS, "--json"]
        assert [each["status"] for each in lens("track", run / name, *work).json["checkpoints"]] == ["scored"] * 3
        ours, theirs = tmp_path / name, run / f"{name}-export"
        assert lens("export", run / name, "--target", tiny.target, "-o", ours).status == 0
        torch.testing.assert_close(load_file(ours / "model.safetensors"), load_file(theirs / "model.safetensors"))
        specs = [generate_config(open_pair(str(folder), str(tiny.target))).spec for folder in (ours, theirs)]
        assert specs[0].masks == specs[1].masks and vars(specs[0]) | {"is_causal": False} == vars(specs[1])
        assert lens("check", theirs, "--target", tiny.target).status == 0


def test_a_fine_tuned_mtp_head_is_tracked_and_its_graft_drafts_alike_on_llama_cpp(lens, tmp_path, monkeypatch):
    tiny_target(original := tmp_path / "original", "qwen3.5", mtp=True)
    model = AutoModelForCausalLM.from_pretrained(original).requires_grad_(False)
    answers, texts = record_answers(model, tmp_path / "answers"), [f"Prompt number {n}, with words." for n in range(10)]
    kept = str(tmp_path / "kept")
    steps, (grafting, *_) = watched("speculators_mtp", original, answers, tmp_path / "run", texts, keep_best=kept)
    assert len(steps) == 3 and steps == sorted(steps) and grafting[2] == kept

    model.save_pretrained(tuned := shutil.copytree(original, tmp_path / "tuned"))  # transformers drops the head.
    assert lens("check", "--target", tuned, "--method", "mtp").status == 1
    grafted = tmp_path / "grafted"
    assert lens("export", kept, "--target", tuned, "-o", grafted).status == 0
    (prompts := tmp_path / "prompts.txt").write_text("\n".join(f"{number} {PASSAGE}" for number in range(20)))
    work = ["--method", "mtp", "--prompts", prompts, "--max-new-tokens", 48, "--dtype", "float32", "--json"]
    monkeypatch.setenv(*next(iter(COMMAND.items())))
    gguf = write_target(grafted, tmp_path / "grafted.gguf", "gpt-2")

    def measured(target, engine):
        assert lens("bench", "--target", target, "--engine", engine, *work).status == 0
        records = load_results(runs.recent_runs()[0].id).records
        return {(record.prompt, record.text): record.acceptance for record in records if record.acceptance}

    before, own, served = measured(original, "replay"), measured(grafted, "replay"), measured(gguf, "llamacpp")
    # This random target's best two tokens are now and then within 0.01, and the two engines then answer differently.
    same = own.keys() & served.keys()
    before, own, served = (
        1 + sum(each[key].accepted for key in same) / sum(each[key].steps for key in same)
        for each in (before, own, served)
    )
    print(f"MTP, on {len(same)} answers: {before:.3f} untrained; grafted, {own:.3f} here and {served:.3f} on llama.cpp")
    assert len(same) >= 12 and own > 1.1 * before and served == pytest.approx(own, rel=0.01)
