"""Whole jobs on tiny targets, each in a worker of its own."""

import pytest
import torch

from dflash_core.api import generate_config, open_pair
from dflash_core.benchmark.summary import summarise
from dflash_core.calibration.kind import CALIBRATION
from dflash_core.calibration.request import calibration_request
from dflash_core.decode.machine import SLOW_PATH_WARNING
from dflash_core.hardware.gpus import visible_gpus
from dflash_core.jobs.launch import start_job
from dflash_core.kinds import load_results
from tests.support.in_process import ran, request_for
from tests.support.jobs import asking, calibration_of, ended, start_benchmark, steps_of
from tests.support.tiny import BLOCK_FP8, store_in_fp8, tiny_pair

WORK = {"prompts": asking("5 9 2 7", "1 8", "44 3 60", "7 7 21"), "max_new_tokens": 16}


@pytest.fixture
def hybrid(tmp_path):
    return tiny_pair(tmp_path, "qwen3.5")


def finished(run_id):
    run = ended(run_id)
    assert run.status == "finished", run.error
    return run


def test_a_live_tree_takes_replays_steps_and_the_run_names_its_card_and_kernels(hybrid, device, record_property):
    live, replayed = (
        finished(start_benchmark(request_for(hybrid, engine=engine, tree_budgets=[60], draft_lengths=[3], **WORK)))
        for engine in ("torch", "replay")
    )
    assert steps_of(load_results(live.id)) == steps_of(load_results(replayed.id)) != {}
    record_property("facts", live.facts.model_dump(include={"hardware", "device", "kernels"}))
    assert live.facts.device == device.type
    assert live.facts.hardware.partition(";")[0] in ([gpu.name for gpu in visible_gpus()] or ["no GPU"])
    assert (SLOW_PATH_WARNING in live.facts.notes) == (device.type == "cuda" and "without" in live.facts.kernels)


def test_a_calibration_runs_in_the_usual_dtype(hybrid, device):
    config = generate_config(hybrid)
    work = {"prompts": asking(*(f"{token} 9 2" for token in range(10))), "max_new_tokens": 16, "dtype": "auto"}
    run = finished(start_job(CALIBRATION, calibration_request(hybrid, config, **work)).run_id)
    assert run.facts.dtype == ("bfloat16" if device.type == "cuda" else "float32")
    found = calibration_of(run)
    replayed = [
        record for record in ran(hybrid, engine="replay", **work).records if record.prompt in found.held_out_prompts
    ]
    assert len(replayed) == 5 and found.before.value == pytest.approx(
        summarise(replayed)[0].acceptance_length.value, rel=0.02
    )


def test_a_target_spread_over_two_cards_gives_the_same_steps(hybrid):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    one, two = (steps_of(ran(hybrid, layers_per_gpu=spread, tree_budgets=[60], **WORK)) for spread in ((4,), (1, 3)))
    assert one == two


def test_an_fp8_target_answers_as_its_weights_say_or_is_refused(tmp_path, record_property):
    pair = tiny_pair(tmp_path, "qwen3")
    work = {"prompts": asking(*(f"{token} 9" for token in range(40))), "max_new_tokens": 1}
    expected = [record.token_ids for record in ran(pair, **work).records]
    store_in_fp8(tmp_path / "target", BLOCK_FP8, "weight_scale_inv")
    pair = open_pair(pair.drafter.checkpoint.location, pair.target.checkpoint.location)
    run = ended(start_benchmark(request_for(pair, dtype="auto", **work)))
    record_property("refusal", run.error)
    if run.error:
        assert "vLLM or SGLang" in run.error
    else:
        same = [record.token_ids == own for record, own in zip(load_results(run.id).records, expected, strict=True)]
        assert sum(same) > 0.7 * len(same)  # Rounding flips near ties. Without the scales, next to none agree.
