"""`benchmark` and `calibrate` from Python."""

import inspect
import json
import subprocess
import sys
import typing

import pytest

from dflash_core import api
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.store import runs
from dflash_core.store.run_record import RECORD, Status
from scripts.dashboard import eventually, free_port
from tests.support.engine import running
from tests.support.jobs import is_gone

pytestmark = pytest.mark.usefixtures("cold_workers")
QUESTIONS = [f"Question {number}" for number in range(6)]


def own_types(annotation):
    found = {annotation} if getattr(annotation, "__module__", "").startswith("dflash_core") else set()
    arguments = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    return found.union(*map(own_types, arguments))


def test_every_type_in_a_signature_or_a_result_is_exported():
    exported = [getattr(api, name) for name in api.__all__]
    results = [api.BenchmarkResult, api.CalibrationResult, api.Figures, api.Config, api.Provenance, api.Finding]
    typed = [*filter(inspect.isfunction, exported), *results]
    used = set().union(*(own_types(hint) for each in typed for hint in typing.get_type_hints(each).values()))
    assert {api.Pair, api.Estimate, api.Origin} <= used
    assert [each for each in used if each not in exported] == []


def test_a_benchmark_gives_typed_figures_and_progress_and_loads_no_torch():
    script = """
import json, sys
from dflash_core.api import benchmark
stages = []
options = {"engine": "vllm", "url": sys.argv[1], "prompts": ["a", "b"], "name": "nightly"}
result = benchmark(**options, progress=lambda stage, fraction: stages.append(stage))
print(json.dumps([result.acceptance_length.value, result.speedup, result.run_id, bool(stages), "torch" in sys.modules]))
"""
    with running(delay_s=0.3) as stub:
        done = subprocess.run([sys.executable, "-c", script, stub.url], capture_output=True, check=True)
    assert json.loads(done.stdout) == [3, None, 1, True, False]
    assert runs.load_run(1).name == "nightly"


def test_ctrl_c_stops_the_job_and_keeps_its_records():
    def interrupt(_stage, _fraction):
        if runs.entries(1, RECORD):
            raise KeyboardInterrupt

    with running(delay_s=0.3) as stub, pytest.raises(KeyboardInterrupt):
        api.benchmark(engine="vllm", url=stub.url, prompts=QUESTIONS * 20, progress=interrupt)
    run = runs.load_run(1)
    assert run.status is Status.STOPPED and 0 < len(runs.entries(1, RECORD)) < 120
    assert eventually(lambda: is_gone(int(run.processes[1][0])), 10)


def test_bad_input_and_a_failed_run_raise_their_own_errors():
    url = f"http://127.0.0.1:{free_port()}"
    for options, cause in (({"prompts": []}, "is empty"), ({"prompts": [5]}, "Prompt 1"), ({"max_new_tokens": 0}, "0")):
        with pytest.raises(api.InputError, match=cause):
            api.benchmark(engine="vllm", url=url, **options)
    assert not runs.recent_runs()
    with pytest.raises(api.RunError, match="Nothing answers"):
        api.benchmark(engine="vllm", url=url)


@pytest.mark.slow
def test_a_bare_drafter_is_calibrated_benchmarked_and_exported(shared_traces, tmp_path):
    pair = api.open_pair(DEMO_DRAFTER, DEMO_TARGET, bare=True)
    found = api.calibrate(pair, prompts=DEMO_PROMPTS, max_new_tokens=24)
    assert found.outcome is api.Outcome.TRUSTED
    assert found.config["target_layer_ids"] == [6, 15, 22, 28]
    assert "6: a guess, the best estimate" in found.config.origins["target_layer_ids"].evidence  # From short answers.
    options = {"engine": "replay", "max_new_tokens": 24, "draft_lengths": [1, 7]}
    guessed, measured = (api.benchmark(pair, config, **options) for config in (None, found.config))
    assert ([each.drafts for each in measured.variants], measured.drafts, measured.tokens_per_s) == ([1, 7], 7, None)
    assert measured.acceptance_length.value > guessed.acceptance_length.value
    folder = api.export_drafter(pair, found.config, str(tmp_path / "served"), format="dflash")
    assert json.loads((folder / "config.json").read_text()) == found.config.document
