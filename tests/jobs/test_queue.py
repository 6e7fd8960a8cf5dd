import random
import shlex
import subprocess
import time

import pytest

from dflash_core.benchmark import report
from dflash_core.errors import InputError
from dflash_core.kinds import load_results
from dflash_core.runs.request import Sampling
from dflash_core.store import runs
from dflash_core.store.database import database
from dflash_core.store.run_record import Status
from scripts.dashboard import LENS, eventually
from tests.support.engine import running
from tests.support.jobs import attached, ended, start_benchmark, stop_job, worker_of

pytestmark = pytest.mark.usefixtures("cold_workers")


def test_a_job_from_the_command_line_waits_for_the_dashboards(home):
    with running(delay_s=0.2) as slow, running() as other:
        first = start_benchmark(attached(slow, 1000))
        command = [LENS, "bench", "--engine", "vllm", "--url", other.url, "--limit", "2"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as second:
            eventually(lambda: "Queued behind run 1" in runs.recent_runs()[0].progress_json)
            eventually(lambda: runs.entries(first, "record"))
            assert not other.bodies
            with pytest.raises(InputError, match="Stop it first"):
                runs.delete_runs([first])
            stop_job(first)
    assert second.returncode == 0
    assert [run.status for run in runs.recent_runs()] == [Status.FINISHED, Status.STOPPED]
    assert load_results(first).best.acceptance_length.value == 3


def test_a_killed_worker_is_named_as_the_cause():
    with running(delay_s=0.05) as stub:
        run_id = start_benchmark(attached(stub, 1000))
        eventually(lambda: runs.entries(run_id, "record"))
        worker_of(run_id).kill()
        assert "killed (SIGKILL)" in ended(run_id).error


def test_killing_both_processes_at_any_point_leaves_a_store_that_opens(tmp_path):
    prompts, chance = tmp_path / "prompts.txt", random.Random(0)
    prompts.write_text("Hello\n" * 5000)
    with running() as stub:
        command = [LENS, "bench", "--engine", "vllm", "--url", stub.url, "--prompts", prompts]
        for run_id in range(1, 6):
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as starter:
                eventually(lambda count=run_id: len(runs.recent_runs()) == count)
                worker = worker_of(run_id)
                time.sleep(chance.random())
                seen = len(runs.entries(run_id, "record"))
                starter.kill()
                worker.kill()
            assert ended(run_id).status is Status.INTERRUPTED
            assert len(load_results(run_id).records) >= seen
    with database() as db:
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"


def test_the_stored_command_repeats_the_run(lens):
    options = {"concurrencies": [1, 2], "sampling": Sampling(temperature=0.5, top_k=3), "thinking": True}
    with running() as stub:
        first = load_results(ended(start_benchmark(attached(stub, max_new_tokens=33, **options))).id)
        assert lens(*shlex.split(first.facts.command)[1:]).status == 0
        third = load_results(ended(start_benchmark(attached(stub, max_new_tokens=44, **options))).id)
    assert load_results(2).request == first.request
    assert report.differing_conditions([first, third]) == [{"Setting": "max_new_tokens", "Run 1": "33", "Run 3": "44"}]
