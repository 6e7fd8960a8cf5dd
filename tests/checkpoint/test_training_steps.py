"""Trainers' folders, by their names."""

from pathlib import Path

import pytest

from dflash_core.training.sources import listed_steps
from tests.support.files import write_json

WEIGHTS = "model.safetensors"
LAYOUTS = {
    "Hugging Face Trainer": (
        [
            f"checkpoint-900/{WEIGHTS}",
            "checkpoint-1000/config.json",
            f"tmp-checkpoint-1100/{WEIGHTS}",
            "runs/Jan01_12/events",
            WEIGHTS,
            "training_args.bin",
        ],
        {"checkpoint-900": 900, "checkpoint-1000": 1000, "run": None},
    ),
    "SpecForge": (
        [f"run-2-step{step}/training_state{rank}.pt" for step in (500, 1000) for rank in ("", "_rank0")],
        {"run-2-step500": 500, "run-2-step1000": 1000},
    ),
    "SpecForge before 0.2": (
        [f"epoch_0_step_500/{WEIGHTS}", "epoch_0_step_500/training_state.pt", f"epoch_1_step_1000/{WEIGHTS}"],
        {"epoch_0_step_500": 500, "epoch_1_step_1000": 1000},
    ),
    "only logs so far": (["runs/Jan01_12/events", "wandb/run-20260101-12/log"], {}),
    "files": (["step-20.safetensors", "step-3.pt", "optimizer-20.pt"], {"step-3.pt": 3, "step-20.safetensors": 20}),
    "nested": (["checkpoints/iter_0000005/model/__0_0.distcp"], {"iter_0000005": 5}),
    "one sharded checkpoint": (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], {"run": None}),
}


def steps_in(folder, files):
    for name in files:
        write_json(folder / name, {})
    return {Path(each.location).name: each.step for each in listed_steps([str(folder)])}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_steps_are_found_in_order(tmp_path, layout):
    files, expected = LAYOUTS[layout]
    assert list(steps_in(tmp_path / "run", files).items()) == list(expected.items())


def test_speculators_epochs_go_by_their_recorded_step_and_its_links_are_no_checkpoints(tmp_path):
    write_json(tmp_path / "0" / "training_state.json", {"global_step": 700})
    for link in ("checkpoint_best", "epoch0_step700"):
        (tmp_path / link).symlink_to("0")
    assert steps_in(tmp_path, [f"0/{WEIGHTS}", f"1/{WEIGHTS}"]) == {"0": 700, "1": None}
