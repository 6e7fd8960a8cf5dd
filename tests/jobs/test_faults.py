"""A disk that fills, files that change under a job, and jobs past the limits."""

import os
import resource
import subprocess
from contextlib import suppress

import pytest

from dflash_core.errors import InputError, RunError
from dflash_core.kinds import load_results
from dflash_core.store import runs, traces
from dflash_core.store.digests import file_digest, known_digest
from dflash_core.store.run_record import Status
from scripts.dashboard import LENS, eventually
from tests.support.engine import running
from tests.support.files import write_trace
from tests.support.in_process import ran, request_for
from tests.support.jobs import asking, attached, ended, measured, start_benchmark, steps_of, worker_of
from tests.support.local import run_lens
from tests.support.tiny import tiny_pair, tiny_spec

pytestmark = pytest.mark.usefixtures("cold_workers")


@pytest.fixture
def fill(home):
    """The data folder is a small disk of its own. Call it to take all of its free space."""
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", home], capture_output=True
    ).returncode:
        pytest.skip("this user may not mount a tmpfs")

    def take_all():
        with suppress(OSError), (home / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    yield take_all
    subprocess.run(["umount", "--lazy", home], check=True)


@pytest.fixture
def many_prompts(tmp_path):
    (path := tmp_path / "prompts.txt").write_text("Hello\n" * 5000)
    return path


def test_a_disk_that_fills_fails_the_run_and_blocks_nothing(fill, home, many_prompts):
    trace = write_trace(0)
    trace.write_bytes(trace.read_bytes().ljust(3_000_000))
    with running() as stub:
        command = [LENS, "bench", "--engine", "vllm", "--url", stub.url, "--prompts", many_prompts]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as bench:
            eventually(lambda: runs.entries(1, "record"))
            fill()
            assert "is full" in bench.communicate(timeout=120)[1]
        run = runs.load_run(1)
        assert (bench.returncode, run.status, "is full" in run.error) == (1, Status.FAILED, True)
        assert load_results(1).records
        fill()
        cleared = run_lens("traces", "--clear")
        assert (cleared.returncode, trace.exists(), "1 trace file of 3 MB" in cleared.stderr) == (0, False, True)
        assert measured(attached(stub)).run.status is Status.FINISHED


def test_a_command_ends_even_if_nothing_more_can_be_written(many_prompts):
    with running() as stub:
        command = [LENS, "bench", "--engine", "vllm", "--url", stub.url, "--prompts", many_prompts]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as bench:
            eventually(lambda: runs.entries(1, "record"))
            for pid in (bench.pid, worker_of(1).pid):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
            assert "store.sqlite3" in bench.communicate(timeout=120)[1]
        assert bench.returncode and not runs.active_runs()


def test_a_cut_trace_is_recorded_again(tmp_path):
    pair, options = tiny_pair(tmp_path, "qwen3"), {"engine": "replay", "prompts": asking("1 2 3"), "max_new_tokens": 8}
    first = ran(pair, **options)
    assert len(traces.trace_files()) == 2
    for path in traces.trace_files():
        os.truncate(path, path.stat().st_size // 2)
    second = ran(pair, **options)
    assert (steps_of(second), "recorded again" in second.notes[0]) == (steps_of(first), True)


@pytest.mark.parametrize(("name", "is_cut"), [("drafter.safetensors", False), ("target/model.safetensors", True)])
def test_a_checkpoint_that_is_rewritten_fails_the_run_by_name(tmp_path, name, is_cut):
    run_id = start_benchmark(
        request_for(tiny_pair(tmp_path, "qwen3"), prompts=asking("1 2 3") * 2000, max_new_tokens=20)
    )
    eventually(lambda: runs.entries(run_id, "record"))
    with (path := tmp_path / name).open("wb" if is_cut else "r+b") as file:
        file.seek(0 if is_cut else path.stat().st_size - 64)
        file.write(bytes(64))
    run = ended(run_id)
    assert (run.status, run.error.split(" while")[0]) == (Status.FAILED, f"{path} was rewritten")


def test_neither_a_hash_nor_a_trace_of_mixed_weights_is_kept(tmp_path, monkeypatch):
    pair, weights = tiny_pair(tmp_path, "qwen3"), tmp_path / "target" / "model.safetensors"
    with pytest.raises(RunError, match="rewritten while it was being hashed"):
        file_digest(weights, lambda _: os.utime(weights, (1, 1)))
    assert known_digest(weights) is None
    monkeypatch.setattr("dflash_core.replay.sources.builtin.report_kernels", lambda *_: os.utime(weights, (2, 2)))
    with pytest.raises(RunError, match=f"{weights} was rewritten"):
        ran(pair, engine="replay", prompts=asking("1 2 3"))
    assert not traces.trace_files()


@pytest.mark.parametrize("job", ["calibrate", "torch", "replay", "vllm", "sglang"])
def test_every_job_refuses_what_is_past_the_limits_before_it_starts(lens, starts, tmp_path, job):
    positions = tiny_pair(tmp_path, "qwen3").target.max_position_embeddings
    (prompts := tmp_path / "prompts.txt").write_text(
        "1\n2\n3\n" + "4 " * positions + "".join(f"\n5 {n}" for n in range(9))
    )
    command = ["calibrate"] if job == "calibrate" else ["bench", "--engine", job]
    command += [tmp_path / "drafter.safetensors", "--target", tmp_path / "target", "--max-new-tokens", 8]
    command += ["--set", f"target_layer_ids={list(range(len(tiny_spec().target_layer_ids)))}"]
    long = lens(*command, "--prompts", prompts)
    assert (long.status, f"Prompt 4 has {positions:,} tokens" in long.err) == (2, True)
    large = lens(*command, "--set", "block_size=10000000")
    assert (large.status, "the limit is 256" in large.err) == (2, True)
    assert not runs.recent_runs()


@pytest.mark.parametrize("engine", ["torch", "replay"])
def test_the_worker_counts_a_prompt_again(tmp_path, engine):
    pair = tiny_pair(tmp_path, "qwen3")
    with pytest.raises(InputError, match="Prompt 1 has 3 tokens"):
        ran(pair, engine=engine, prompts=asking("1 2 3"), max_new_tokens=pair.target.max_position_embeddings - 2)


@pytest.mark.parametrize(("size", "status"), [(256, 0), (257, 1)])
def test_the_review_holds_a_block_to_the_limit(lens, drafter, target, size, status):
    assert lens("check", drafter, "--target", target, "--set", f"block_size={size}").status == status
