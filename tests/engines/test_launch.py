"""Launching, with a stand-in for the server's program."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dflash_core.engines.server.keys import Launch, without_secrets
from dflash_core.engines.server.launcher import cause_in
from dflash_core.jobs.launch import log_tail
from dflash_core.store import runs
from scripts.dashboard import LENS, eventually
from tests.support.files import drafter_shapes, make_drafter
from tests.support.jobs import after, ended, is_gone, worker_of

pytestmark = pytest.mark.usefixtures("cold_workers")


@pytest.fixture
def bench(drafter, target):
    return ["bench", drafter, "--target", target, "--limit", "3", "--json", "--engine"]


def value(start, flag):
    return after(flag, start["arguments"])


def all_gone(starts):
    return all(is_gone(pid) for start in starts() for pid in start["pids"])


def test_vllm_starts_once_for_each_draft_length_and_once_for_the_baseline(lens, bench, starts, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--own 'a b'")
    options = ["--drafts", "3,7", "--set", "target_layer_ids=[2,5,8]", "--context-length", 512, "--memory-share", 0.5]
    outcome = lens(*bench, "vllm", *options)
    assert (outcome.status, outcome.json["acceptance_length"], outcome.json["identical_outputs"]) == (0, 3, True)
    assert outcome.err.index("will start 3 times") < outcome.err.index("Starting")
    *speculating, baseline = starts()
    assert [json.loads(value(s, "--speculative-config"))["num_speculative_tokens"] for s in speculating] == [3, 7]
    assert speculating[0]["config"]["dflash_config"]["target_layer_ids"] == [2, 5, 8]
    assert "--speculative-config" not in baseline["arguments"]
    wanted = {"--host": "127.0.0.1", "--max-model-len": "512", "--gpu-memory-utilization": "0.5", "--own": "a b"}
    for start in starts():
        assert {flag: value(start, flag) for flag in wanted} == wanted
        assert "--no-enable-prefix-caching" in start["arguments"] and not start["usage_reports"]
    assert "Loading safetensors" in log_tail(1)
    assert all_gone(starts)


def test_sglang_counts_the_whole_block_and_runs_other_methods(lens, bench, starts):
    outcome = lens(*bench, "sglang", "--set", "block_size=8", "--method", "dflash,ngram")
    assert (outcome.status, outcome.json["acceptance_length"], outcome.json["identical_outputs"]) == (0, 3, True)
    dflash, ngram, _ = starts()
    assert [value(dflash, f"--speculative-{name}") for name in ("algorithm", "num-draft-tokens")] == ["DFLASH", "8"]
    assert [value(ngram, f"--speculative-{name}") for name in ("algorithm", "ngram-max-bfs-breadth")] == ["NGRAM", "1"]
    assert re.findall("Cache flushed after (.)", runs.log_path(1).read_text()) == ["1"]
    assert "last 18 tokens" in outcome.err


def test_sglang_sweeps_a_dspark_by_its_own_flag(lens, tmp_path, target, starts):
    markov = {f"markov_head.markov_w{i}.weight": [1000, 4] for i in (1, 2)}
    pair = [make_drafter(tmp_path / "dspark", drafter_shapes() | markov), "--target", target]
    assert lens("bench", *pair, "--engine", "sglang", "--limit", 2, "--drafts", "3,5").status == 0
    assert [value(start, "--speculative-dspark-block-size") for start in starts()[:2]] == ["3", "5"]
    assert "--speculative-dspark-block-size 3" in lens("plan", *pair, "--card", "H100", "--drafts", 3).out


@pytest.mark.parametrize(
    ("engine", "flags"),
    [("vllm", ["--max-model-len", "--max-num-seqs"]), ("sglang", ["--context-length", "--max-running-requests"])],
)
def test_every_start_has_limits_from_the_prompts_and_the_concurrency(lens, bench, starts, tmp_path, engine, flags):
    (prompts := tmp_path / "prompts.txt").write_text("short\nbrief\n" + "x" * 1500)
    assert lens(*bench, engine, "--prompts", prompts, "--max-new-tokens", 20, "--concurrency", "1,3").status == 0
    # Without a tokenizer each byte counts: 1,500 and 20, room for a template and a block, rounded up.
    assert [[value(start, flag) for flag in flags] for start in starts()] == [["3072", "3"]] * 2
    assert (runs.load_run(1).facts.context_length, runs.load_run(1).facts.max_sequences) == (3072, 3)


def test_a_server_finds_its_own_environments_tools_first(lens, bench, starts, tmp_path, monkeypatch):
    assert lens(*bench, "sglang").status == 0
    (script := tmp_path / "environment" / "bin" / "vllm").parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\nexec {os.environ["DFLASH_LENS_VLLM_COMMAND"]} "$@"')
    script.chmod(0o755)
    (link := tmp_path / "vllm").symlink_to(script)
    monkeypatch.setenv("DFLASH_LENS_VLLM_COMMAND", str(link))
    assert lens(*bench, "vllm").status == 0
    folders = [Path(sys.executable).parent] * 2 + [script.parent] * 2
    assert [start["environment"]["PATH"] for start in starts()] == [f"{f}:{os.environ['PATH']}" for f in folders]


def test_a_vllm_without_per_request_figures_is_measured_by_its_counters(lens, bench, starts, monkeypatch):
    monkeypatch.setenv("STUB_IS_OLD", "1")
    assert lens(*bench, "vllm").json["acceptance_length"] == 3


def test_a_failed_start_gives_its_cause_and_leaves_no_process(lens, bench, starts, monkeypatch):
    monkeypatch.setenv("STUB_FAILURE", "torch.OutOfMemoryError: CUDA out of memory.")
    outcome = lens(*bench, "vllm")
    assert outcome.status == 1
    assert "did not start: it ran out of memory" in outcome.err
    assert all_gone(starts)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("vllm: error: unrecognized arguments: --attention-backend", "too old"),
        ("(APIServer pid=7) ValueError: hidden_size does not match", "refused the config. Its log says: ValueError"),
        ("ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (402).", "out of memory"),
        ("ValueError: 19.9 GiB KV cache is needed, which is larger than the available KV cache", "out of memory"),
        ("ValueError: Free memory on device is less than desired GPU memory utilization", "out of memory"),
        ("ValueError: Loaded weights leave no GPU memory for the KV cache", "out of memory"),
        ("Segmentation fault", "log ends with: Segmentation fault"),
    ],
)
def test_causes(line, cause):
    assert cause in cause_in(["INFO watch for out of memory", "    raise ValueError(message)", line])


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("stop", "stopped"), ("worker", "failed"), ("starter", "interrupted")])
def test_the_whole_process_tree_ends(bench, starts, monkeypatch, how, status):
    monkeypatch.setenv("STUB_DELAY_S", "0.5")
    with subprocess.Popen([LENS, *bench, "vllm"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as starter:
        eventually(lambda: runs.entries(1, "record"))
        {"stop": lambda: runs.request_stop(1), "worker": worker_of(1).kill, "starter": starter.kill}[how]()
        assert ended(1).status == status
        assert eventually(lambda: all_gone(starts))
    assert runs.entries(1, "record")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victims", "cause"),
    [(1, "supervises vLLM (DFlash, 15 drafts) was killed"), (2, "killed (SIGKILL)"), (3, "ended from outside")],
)
def test_a_killed_supervisor_ends_the_job_and_the_server_whoever_dies_with_it(
    bench, starts, monkeypatch, victims, cause
):
    monkeypatch.setenv("STUB_DELAY_S", "2")
    with subprocess.Popen([LENS, *bench, "vllm"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as starter:
        eventually(lambda: runs.active_runs() and "Warming up" in runs.load_run(1).progress_json)
        chain = [psutil.Process(starts()[0]["pids"][0]).parent(), worker_of(1), psutil.Process(starter.pid)][:victims]
        for act in (psutil.Process.suspend, psutil.Process.kill):  # So that none sees another die.
            for process in chain:
                act(process)
        assert cause in ended(1).error
        assert eventually(lambda: all_gone(starts), 30)


@pytest.mark.parametrize(("engine", "advice"), [("vllm", "make vllm"), ("sglang", "pip install sglang")])
def test_a_missing_engine_says_how_to_get_it(lens, bench, monkeypatch, engine, advice):
    monkeypatch.setenv(f"DFLASH_LENS_{engine.upper()}_COMMAND", "no-such-program")
    outcome = lens(*bench, engine)
    assert (outcome.status, advice in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "mtp"], "no MTP head"),
        (["--method", "eagle3"], "No EAGLE-3 drafter is given for the method eagle3"),
        (["--attention-backend", "x --evil"], "Attention backend must match"),
        (["--tree-budget", "8"], "No server builds draft trees"),
    ],
)
def test_what_cannot_run_is_refused_before_any_start(lens, bench, starts, options, cause):
    outcome = lens(*bench, "vllm", *options)
    assert (outcome.status, cause in outcome.err, starts()) == (2, True, [])


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_start_has_a_key_of_its_own_which_is_in_no_command_line_or_log(
    lens, bench, starts, tmp_path, monkeypatch, engine
):
    (own := tmp_path / "own.yaml").write_text("api_key: sk-theirs\nlog-level: debug\n")
    flags = f"--api-key sk-theirs --own 1 --config {own}" if engine == "sglang" else "--api_key=sk-theirs --own 1"
    monkeypatch.setenv(f"DFLASH_LENS_{engine.upper()}_FLAGS", flags)
    outcome = lens(*bench, engine)
    assert outcome.status == 0 and "without the key" not in outcome.err
    keys = {start["key"] for start in starts()}
    seen = json.dumps([start["arguments"] for start in starts()]) + log_tail(1) + lens("runs", "export", 1).out
    assert len(keys - {None, "sk-theirs"}) == 2 and not [key for key in (*keys, "sk-theirs") if key in seen]
    assert "api_key=[API key]" in seen and all(value(start, "--own") == "1" for start in starts())
    assert engine == "vllm" or set(starts()[0]["settings"]) == {"api-key", "log-level"}


@pytest.mark.parametrize(
    ("command", "kept", "environment"),
    [
        ("vllm serve --api-key a b --own 1", "vllm serve --own 1", {}),
        ("llama-server --api-key -a -hft b -c 4", "llama-server -c 4", {}),
        ("vllm serve --hf-token --own 1 --admin-api-key=a", "vllm serve --own 1", {}),
        ("env HF_TOKEN=a MAX_TOKENS=4 vllm", "env MAX_TOKENS=4 vllm", {"HF_TOKEN": "a"}),
        ("docker run -e VLLM_API_KEY=a image", "docker run -e VLLM_API_KEY image", {"VLLM_API_KEY": "a"}),
    ],
)
def test_the_operators_keys_leave_the_command(command, kept, environment):
    assert without_secrets(command.split()) == Launch(kept.split(), environment)


def test_flags_that_cannot_be_read_are_not_quoted(lens, bench, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--api-key 'sk-theirs")
    outcome = lens(*bench, "vllm")
    assert (outcome.status, "VLLM_FLAGS" in outcome.err, "sk-theirs" in outcome.err) == (2, True, False)


def test_a_server_that_our_environment_does_not_reach_still_runs_and_is_said_to_be_open(
    lens, bench, starts, monkeypatch
):
    monkeypatch.setenv("STUB_IS_IN_A_CONTAINER", "1")
    outcome = lens(*bench, "vllm")
    assert outcome.status == 0 and "answers without the key that it was given" in outcome.err
