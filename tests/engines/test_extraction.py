"""Traces from the real vLLM and from speculators' stored states, and heads that the real quantisers packed."""

import json
import os
import shlex
import shutil

import pytest
import torch
from playwright.sync_api import expect
from safetensors.torch import load_file, save_file

from dflash_core.api import open_pair
from dflash_core.calibration.request import CalibrationRequest
from dflash_core.decode import unpack
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_PROMPTS
from dflash_core.pair.pair import open_model
from dflash_core.replay.trace import Trace
from dflash_core.store import runs
from dflash_core.target.target import read_target
from scripts.browser import button, visit
from scripts.dashboard import Dashboard, eventually, free_port
from scripts.demo_prompts import TRAINED
from scripts.reporter import MemoryReporter
from scripts.served import served_by
from tests.conftest import ROOT
from tests.support.browsing import choose_prompts, enter, unfold
from tests.support.files import write_json
from tests.support.in_process import request_for
from tests.support.jobs import asking, calibration_of, ended, start_benchmark, worker_of
from tests.support.trainers import run_in_engines

pytestmark = pytest.mark.engines

PROGRAMS = ROOT / "tests/support/cpu_extraction"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)


def relative_gap(first, second):
    return float((first - second)[:-1].norm() / second[:-1].norm())


def test_a_calibration_through_vllm_is_stopped_started_again_and_finds_what_ours_does(
    shared_traces, lens, tab, demo_target, tmp_path
):
    bare = shutil.copy(DEMO_FOLDER / "model.safetensors", tmp_path)
    with Dashboard() as dashboard:
        visit(tab, dashboard.link("calibrate", drafter=bare, target=demo_target))
        tab.get_by_role("radio", name="vLLM", exact=True).click()
        choose_prompts(tab, DEMO_PROMPTS)
        enter(tab, "New tokens, at most", "88")
        unfold(tab, "More options")
        tab.get_by_role("combobox", name="Dtype").click()
        tab.get_by_role("option", name="float32").click()
        button(tab, "Start").click()
        eventually(lambda: list(runs.scratch_folder(1).glob("*/states/*")), patience_s=600)
        button(tab, "Stop").click()
        tab.get_by_text("Run 1 was stopped").wait_for()
        assert not runs.scratch_folder(1).exists()
        unfold(tab, "New calibration")
        button(tab, "Start").click()
        expect(button(tab, "Apply to the config")).to_be_visible(timeout=900_000)

    work = ["--target", demo_target, "--prompts", DEMO_PROMPTS, "--max-new-tokens", 88, "--dtype", "float32"]
    assert lens("calibrate", bare, *work).status == 0
    served, own = (calibration_of(runs.load_run(run)) for run in (2, 3))
    assert served.is_trusted and served.values == own.values and own.values["target_layer_ids"] == [6, 15, 22, 28]
    assert [runs.load_run(run).facts.trace_source for run in (2, 3)] == ["vllm", "builtin"]

    replay = ["bench", DEMO_DRAFTER, *work, "--engine", "replay", "--json", "--trace-with"]
    lengths = [lens(*replay, source).json["acceptance_length"] for source in ("vllm", "builtin")]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.01) and "$ " not in runs.log_path(4).read_text()

    request = CalibrationRequest.model_validate_json(runs.load_request(2))
    theirs, ours = (
        Trace(read_target(open_model(str(demo_target))), each, MemoryReporter()).sequences([0], [0])[0]
        for each in (request, request.model_copy(update={"trace_with": "builtin"}))
    )
    assert theirs.path != ours.path and torch.equal(theirs.tokens, ours.tokens) and theirs.layers == set(range(30))
    for layer in range(30):
        gaps = {
            other: relative_gap(theirs.outputs([layer]), ours.outputs([other % 30]))
            for other in range(layer - 1, layer + 2)
        }
        assert gaps.pop(layer) < 1e-4 and min(gaps.values()) > 1e-3, layer
    print(f"Acceptance length from vLLM's trace and from ours: {lengths}")


@pytest.fixture(scope="module")
def in_four_bits(demo_target, tmp_path_factory):
    run_in_engines("quantisers.py", "target", demo_target, folder := tmp_path_factory.mktemp("int4"))
    return folder


def test_a_quantised_target_is_traced_by_an_attached_vllm_and_agrees_with_serving_it(lens, in_four_bits, tmp_path):
    pair = [TRAINED / "eagle3", "--target", in_four_bits]
    work = ["--prompts", DEMO_PROMPTS, "--max-new-tokens", 88, "--json"]
    refused = lens("bench", *pair, *work, "--engine", "replay", "--trace-with", "builtin")
    assert (refused.status, "transformers cannot load here" in refused.err) == (2, True), refused.err

    printed = lens("traces", *pair, "--port", port := free_port())
    attach = shlex.split(printed.err.rpartition("Then give a job: ")[2])
    with served_by(printed.out, port, tmp_path / "log") as url:
        replayed = lens("bench", *pair, *work, "--engine", "replay", *attach)
        assert replayed.status == 0, replayed.err
        assert not os.listdir(attach[-1])  # noqa: PTH208
        stored_states_replay_alike(lens, url, pair, attach, tmp_path)
        a_killed_job_leaves_no_file(url, pair, attach[-1])

    line = lens("export", *pair, "-o", tmp_path / "export", "--port", port).out.splitlines()[0]
    with served_by(line, port, tmp_path / "log") as url:
        served = lens("bench", *work, "--engine", "vllm", "--url", url, "--method", "eagle3")
    lengths = [each.json["acceptance_length"] for each in (replayed, served)]
    print(f"Acceptance length by replay and on the server: {lengths}")
    assert lengths[1] > 1.5 and lengths[0] == pytest.approx(lengths[1], rel=0.03)


def stored_states_replay_alike(lens, url, pair, attach, tmp_path):
    """speculators asks the same server about the answers that it gave us."""
    request = load_results(2).request
    traced = Trace(read_target(open_model(str(pair[-1]))), request, MemoryReporter()).sequences([6], range(8))
    rows = [[each.tokens[: each.prompt_length].tolist(), each.tokens[each.prompt_length :].tolist()] for each in traced]
    run_in_engines("stored_states.py", url, write_json(tmp_path / "rows.json", rows), data := tmp_path / "data")
    files, stored = sorted(data.rglob("*")), ["--trace-folder", data, "--max-new-tokens", 88, "--trace-layers"]
    found = lens("bench", *pair, "--engine", "replay", *stored, "7,23,29", "--json")
    assert found.status == 0, found.err
    records = load_results(2).records[:8]
    length = 1 + sum(each.acceptance.accepted for each in records) / sum(each.acceptance.steps for each in records)
    assert found.json["acceptance_length"] == pytest.approx(length, rel=0.02) and "approximate" in found.err
    assert [each.token_ids for each in load_results(3).records] == [each.token_ids for each in records]
    assert lens(*shlex.split(load_results(3).command)[1:]).status == 0 and sorted(data.rglob("*")) == files
    assert "one higher" in lens("bench", *pair, "--engine", "replay", *stored, "6,22,28").err
    for path in os.scandir(attach[-1]):  # speculators' own.
        os.unlink(path)  # noqa: PTH108


def a_killed_job_leaves_no_file(url, pair, folder):
    prompts = asking(*(f"Tell a long story about {number} sailors." for number in range(4)))
    options = {"prompts": prompts, "max_new_tokens": 2000, "trace_url": url, "trace_folder": folder}
    run = start_benchmark(request_for(open_pair(str(pair[0]), str(pair[-1])), engine="replay", **options))
    eventually(lambda: len(os.listdir(folder)) >= len(prompts))  # noqa: PTH208
    worker_of(run).kill()
    assert ended(run).status == "failed"
    eventually(lambda: not os.listdir(folder))  # noqa: PTH208


def test_heads_are_unpacked_to_what_their_quantisers_mean(tmp_path, monkeypatch):
    run_in_engines("quantisers.py", "heads", tmp_path)
    monkeypatch.setattr(unpack, "ROWS_AT_ONCE", 88)
    files = list(tmp_path.glob("*.safetensors"))
    assert len(files) == 11
    for file in files:
        tensors = load_file(file)
        meant = tensors.pop("meant")
        (folder := tmp_path / file.stem).mkdir()
        rows, hidden = meant.shape
        norm = {"model.layers.0.input_layernorm.weight": torch.ones(hidden)}
        save_file(tensors | norm | {"model.embed_tokens.weight": meant + 1}, folder / "model.safetensors")
        sizes = {"hidden_size": hidden, "vocab_size": rows - 3, "num_hidden_layers": 1, "tie_word_embeddings": False}
        write_json(
            folder / "config.json", sizes | {"quantization_config": json.loads(file.with_suffix(".json").read_text())}
        )
        found = unpack.read_borrowed(read_target(open_model(str(folder))), torch.float32, lambda *_: None)
        assert torch.equal(found["embedding"], meant[:-3] + 1)
        torch.testing.assert_close(found["head"], meant[:-3], rtol=2**-7, atol=0, msg=file.stem)  # Some use bfloat16.
