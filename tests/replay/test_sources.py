"""Which source records a trace, and what becomes of a server's files. test_extraction.py has the real vLLM."""

import os
import shlex
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.api import InputError, RunError, benchmark
from dflash_core.benchmark.kind import BENCHMARK
from dflash_core.calibration.request import CalibrationRequest
from dflash_core.jobs.tracing import tracing_demand
from dflash_core.kinds import load_results
from dflash_core.replay.trace import Trace
from dflash_core.runs.request import JobRequest
from dflash_core.store import runs, traces
from scripts.dashboard import eventually
from scripts.reporter import MemoryReporter
from tests.support.extraction import extracting
from tests.support.in_process import contender_at, request_for
from tests.support.jobs import after, asking, ended, start_benchmark, stop_job, worker_of
from tests.support.tiny import save_target, store_in_fp8, tiny_model, tiny_pair

PROMPTS = asking("5 9 2 7", "1 8", "44 3 60")
OUR_NAME = "hidden-states:1,2,3,4"


@pytest.fixture
def pair(tmp_path):
    return tiny_pair(tmp_path, "qwen3")


@pytest.fixture
def launches(starts, monkeypatch):
    monkeypatch.setenv(
        "DFLASH_LENS_VLLM_COMMAND", os.environ["DFLASH_LENS_VLLM_COMMAND"].replace(".engine", ".extraction")
    )
    return starts


@pytest.fixture
def traced(pair, tmp_path):
    def record(taps=(0, 2), kind=JobRequest, api_key="", **options):
        request = kind(**{"prompts": PROMPTS, "max_new_tokens": 6} | options)
        record.reporter = MemoryReporter(scratch=tmp_path / "scratch", api_key=api_key)
        return Trace(pair.target, request, record.reporter).sequences(taps)

    return record


def at(stub):
    return {"trace_url": stub.url, "trace_folder": str(stub.folder)}


def test_a_launched_server_writes_only_the_taps_and_is_never_mixed_with_another_source(traced, launches, monkeypatch):
    own, served = traced(), traced(trace_with="vllm")
    assert [each.tokens.tolist() for each in served][1] == [1, 8, 9, 10, 11, 12, 13, 14] != own[1].tokens.tolist()
    assert served[1].outputs([2, 0])[:-1, ::32].tolist() == [
        pytest.approx([t + 0.03, t + 0.01]) for t in [1, *range(8, 14)]
    ]
    assert (traced.reporter.facts.trace_source, traced.reporter.facts.traced_by) == ("vllm", "vLLM 0.0-stub, float32")
    assert [each.path for each in traced(trace_with="vllm")] == [each.path for each in served]
    assert [start["ids"] for start in launches()] == [[1, 3]]

    added = traced([1], trace_with="vllm")
    assert (added[1].layers, added[1].tokens.tolist()) == ({0, 1, 2}, served[1].tokens.tolist())
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--quantization fp8")
    assert traced(trace_with="vllm")[0].path not in (served[0].path, own[0].path)
    assert after("--quantization", launches()[-1]["arguments"]) == "fp8"


def test_a_calibrations_long_prompts_get_a_server_that_writes_only_the_taps(traced, launches):
    found = traced(kind=CalibrationRequest, trace_with="vllm", prompts=[*PROMPTS, *asking("9 " * 300)])
    assert [len(each.layers) for each in found] == [4, 4, 4, 2]
    given = [(start["ids"], int(after("--max-model-len", start["arguments"]))) for start in launches()]
    assert given == [([1, 2, 3, 4], 26), ([1, 3], 322)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "The built-in engine cannot run target"),
        ({"quant_method": "quark"}, "target is quantised with quark, which transformers cannot load here"),
    ],
)
def test_a_target_that_the_builtin_engine_cannot_run_goes_to_vllm_and_says_so(
    lens, pair, launches, tmp_path, settings, cause
):
    store_in_fp8(tmp_path / "target", settings)
    replay = ["bench", pair.drafter.checkpoint.location, "--target", tmp_path / "target", "--engine", "replay"]
    outcome = lens(*replay, "--limit", 2, "--max-new-tokens", 6, "--json")
    assert (outcome.status, f"vLLM records the trace. {cause}" in outcome.err) == (0, True), outcome.err
    assert outcome.json["trace_source"] == "vllm" and not runs.scratch_folder(1).exists()
    if settings["quant_method"] == "modelopt":
        assert lens(*replay, "--trace-with", "builtin").status == 2


def test_a_head_that_cannot_be_unpacked_is_refused_before_a_server_starts(lens, pair, launches, tmp_path):
    file = tmp_path / "target/model.safetensors"
    weights = {name: each.clone() for name, each in load_file(file).items()}
    save_file(weights | {"lm_head.pre_quant_scale": torch.ones(32)}, file)
    outcome = lens("calibrate", pair.drafter.checkpoint.location, "--target", file.parent, "--trace-with", "vllm")
    assert (outcome.status, "pre_quant_scale in F32" in outcome.err, launches()) == (2, True, []), outcome.err


def test_a_target_that_outgrows_its_cards_goes_to_vllm_on_the_operators_flags(gpus, launches, large_pair, monkeypatch):
    contender = contender_at(*large_pair)
    request = CalibrationRequest(prompts=PROMPTS, target=str(large_pair[1]))

    def planned(**changes):
        demand = tracing_demand(request.model_copy(update=changes), [contender])
        return demand.engine.name, demand.refusal(plan := demand.plan_when_idle()), plan

    gpus({"gib": 80})
    assert planned()[:2] == ("replay", None)
    _, refusal, plan = planned(trace_with="vllm")
    assert refusal is None and plan.setting.extracted_layers == 64
    assert plan.parts["caches"] > 20 * plan.changed(extracted_layers=0).parts["caches"]
    gpus({"gib": 24})
    assert "does not fit in memory" in planned()[1] and "does not fit vLLM" in planned(trace_with="vllm")[1]
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--pipeline-parallel-size 4 --distributed-executor-backend ray")
    assert planned() == ("vllm", None, None)


def test_a_watcher_does_not_take_the_trainers_gpus_for_vllm(lens, gpus, pair, launches, tmp_path):
    gpus({}, {})
    track = ["track", pair.drafter.checkpoint.location, "--target", tmp_path / "target", "--trace-with", "vllm"]
    refused = lens(*track)
    assert (refused.status, "--gpu" in refused.err, launches()) == (2, True, []), refused.err
    assert lens(*track, "--gpu", 1, "--limit", 2, "--max-new-tokens", 6).status == 0
    assert [start["gpus"] for start in launches()] == ["GPU-1abc"]


def test_an_attached_servers_trace_is_reused_only_while_it_gives_the_same_states(traced, tmp_path):
    with extracting(tmp_path / "out", [1, 2, 3, 4], name=OUR_NAME, key="sk-theirs") as stub:
        (notes := stub.folder / "notes.txt").write_text("Mine")
        record = partial(traced, api_key="sk-theirs", **at(stub))
        first, again = record(), record()
        assert len(stub.bodies) == 2 + len(PROMPTS) and first[0].path == again[0].path
        assert "runs their/model, which is taken to be target" in traced.reporter.notes[0]
        stub.offset = 0.5
        assert record()[1].outputs([0])[0, 0] == pytest.approx(1.51)
    assert list(stub.folder.iterdir()) == [notes]


@pytest.mark.parametrize(
    ("server", "options", "cause"),
    [
        ({"name": "theirs"}, {}, "does not say which layers"),
        ({"name": "theirs"}, {"trace_layers": [1, 3]}, "holds 4 layers.*speculators adds the last"),
        ({}, {"trace_layers": [1, 3]}, r"with the ids \[1, 2, 3, 4\], not \[1, 3\]"),
        (
            {"name": "hidden-states:1,2", "ids": [1, 2]},
            {},
            r"but \[0, 2\] are needed. Start it as: vllm serve.*:1,2,3 ",
        ),
        ({"width": 48}, {}, "another model's"),
        ({"fault": "plain"}, {}, "not started for extraction"),
        ({"fault": "unwritten"}, {}, "Is that disk full"),
        ({"fault": "foreign"}, {}, "notes.txt, which is not this request's"),
        ({"fault": "nan"}, {}, "not finite"),
        ({"key": "sk-theirs"}, {}, "needs an API key"),
        ({}, {"trace_folder": "elsewhere"}, "but that file is not in"),
        ({"root": "other"}, {}, "has other weights than target"),
    ],
)
def test_a_server_that_does_not_give_these_states_is_refused_and_leaves_no_trace(
    traced, tmp_path, server, options, cause
):
    if "root" in server:
        server = {"root": str(save_target(tiny_model("qwen3", initializer_range=0.2), tmp_path / "other"))}
    if "trace_folder" in options:
        options = {"trace_folder": str(tmp_path)}
    with extracting(tmp_path / "out", **{"ids": [1, 2, 3, 4], "name": OUR_NAME} | server) as stub:
        (notes := stub.folder / "notes.txt").write_text("Mine")
        with pytest.raises((InputError, RunError), match=cause):
            traced(**at(stub) | options)
        if "trace_folder" not in options:
            eventually(lambda: list(stub.folder.iterdir()) == [notes])
    assert {path.name for path in traces.trace_files()} <= {"borrowed.safetensors"}


def test_the_cap_holds_for_a_servers_files_too(traced, tmp_path, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_TRACE_CAP_GB", "0.00003")
    with extracting(tmp_path / "out", [1, 2, 3, 4], name=OUR_NAME) as stub:
        with pytest.raises(InputError, match="more than the 30 kB that traces may take"):
            traced(**at(stub))
        eventually(lambda: not list(stub.folder.iterdir()))
    assert 25_000 < traces.traces_size_bytes() <= 30_000


@pytest.mark.slow
@pytest.mark.parametrize("end", [stop_job, lambda run: worker_of(run).kill()], ids=["stop", "kill"])
def test_files_that_a_server_writes_after_the_job_has_ended_are_removed(pair, tmp_path, launches, monkeypatch, end):
    with extracting(tmp_path / "out", [1, 2, 3, 4], name=OUR_NAME, fault="slow") as stub:
        run = start_benchmark(request_for(pair, engine="replay", prompts=PROMPTS, **at(stub)))
        eventually(lambda: len(list(stub.folder.iterdir())) == len(PROMPTS))
        end(run)
        assert ended(run).status != "finished"
        eventually(lambda: not list(stub.folder.iterdir()))

    monkeypatch.setenv("STUB_FAULT", "slow")
    run = start_benchmark(request_for(pair, engine="replay", prompts=PROMPTS, trace_with="vllm"))
    eventually(lambda: list(runs.scratch_folder(run).glob("*/states/*")))
    end(run)
    assert ended(run).status != "finished" and not runs.scratch_folder(run).exists()


def test_the_api_attaches_and_the_repeating_command_and_the_gate_know_the_source(lens, pair, tmp_path):
    with extracting(tmp_path / "out", [0, 1, 4]) as stub:
        options = {"trace_url": stub.url, "trace_folder": stub.folder, "trace_layers": [0, 1, 4]}
        found = benchmark(pair, engine="replay", prompts=[f"{n} 8" for n in range(6)], max_new_tokens=6, **options)
        command = shlex.split(load_results(found.run_id).command)[1:]
        assert lens(*command, "--json").json["acceptance_length"] == found.acceptance_length.value
    builtin = [*command[: command.index("--trace-url")], "--engine", "replay", "--trace-with", "builtin"]
    refused = lens(*builtin, "--against", found.run_id, "--max-drop", 5)
    assert (refused.status, "trace-with (builtin against attached vllm)" in refused.err) == (2, True), refused.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trace-with", "sglang"], "Trace with must be 'builtin' or 'vllm'"),
        (["--trace-with", "vllm"], "vLLM is not installed"),
        (["--trace-with", "vllm", "--engine", "torch"], "Only replay uses a trace"),
        (["--trace-url", "127.0.0.1:9"], "Name the folder"),
        (["--trace-url", "127.0.0.1:9", "--trace-folder", "missing"], "is not a folder"),
        (["--trace-url", "127.0.0.1:9", "--trace-folder", ".", "--trace-with", "builtin"], "reads no folder"),
        (["--trace-url", "127.0.0.1:9", "--trace-folder", ".", "--trace-layers", 5], "end at 4, not 5"),
        (["--trace-folder", ".", "--trace-layers", 1], "cannot be read as speculators' training data"),
    ],
)
def test_options_that_name_no_source_are_refused_before_a_job_is_queued(
    lens, pair, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DFLASH_LENS_VLLM_COMMAND", "no-such-vllm")
    outcome = lens("bench", "drafter.safetensors", "--target", "target", "--engine", "replay", *flags)
    assert (outcome.status, cause in outcome.err, runs.recent_runs()) == (2, True, []), outcome.err


def test_a_shared_dashboard_traces_only_from_allowed_servers_and_folders(pair, tmp_path, tmp_path_factory, monkeypatch):
    allowed = {"SHARED": "true", "ALLOWED_FOLDERS": str(tmp_path), "ALLOWED_URLS": "http://127.0.0.1:9"}
    for name, value in allowed.items():
        monkeypatch.setenv(f"DFLASH_LENS_{name}", value)
    request = partial(request_for, pair, engine="replay", prompts=PROMPTS)
    BENCHMARK.check(request(trace_url="127.0.0.1:9", trace_folder=str(tmp_path)))
    with pytest.raises(InputError, match="not among the servers"):
        BENCHMARK.check(request(trace_url="127.0.0.1:10", trace_folder=str(tmp_path)))
    with pytest.raises(InputError, match="outside the folders"):
        BENCHMARK.check(request(trace_url="127.0.0.1:9", trace_folder=str(tmp_path_factory.mktemp("other"))))


def test_a_hybrids_server_gets_a_context_of_whole_blocks(launches, tmp_path):
    request = JobRequest(prompts=PROMPTS, max_new_tokens=7, trace_with="vllm")
    Trace(tiny_pair(tmp_path, "qwen3.5").target, request, MemoryReporter(scratch=tmp_path / "scratch")).sequences([0])
    assert int(after("--max-model-len", launches()[0]["arguments"])) == 32
