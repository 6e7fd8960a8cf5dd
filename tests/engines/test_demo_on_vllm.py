"""A real vLLM with the demo pair, and the real speculators package."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from dflash_core.engines.vllm import Vllm
from dflash_core.hardware.cards import named_card
from dflash_core.hardware.plan.methods import SpeculatorMemory
from dflash_core.hardware.plan.planner import Plan
from dflash_core.hardware.plan.setting import Setting
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.runs.request import Method
from dflash_core.store import runs
from dflash_core.store.run_record import RECORD
from dflash_core.target.target import read_target
from scripts.dashboard import eventually, free_port
from scripts.served import served_by
from tests.conftest import ROOT
from tests.support.jobs import after, worker_of
from tests.support.local import UNCOMPILED, run_lens

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("cold_workers")]

DEMO = [DEMO_DRAFTER, "--target", DEMO_TARGET]
WORK = ["--limit", 6, "--max-new-tokens", 88, "--json"]


@pytest.fixture(scope="module")
def programs():
    return Path(os.environ["TEST_ENGINES"], "bin")


@pytest.fixture(scope="module")
def builtin(tmp_path_factory, demo_target):
    done = run_lens("bench", *DEMO, *WORK, "--dtype", "float32", DFLASH_LENS_HOME=str(tmp_path_factory.mktemp("home")))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def agrees(served, builtin):
    length = served["acceptance_length"]
    return length >= 2.5 and length == pytest.approx(builtin["acceptance_length"], rel=0.03)


def exported(lens, folder, *options):
    return lens("export", *DEMO, "-o", folder, "--dtype", "float32", *options).out.splitlines()[0]


def attached(programs, line, log, work=WORK):
    """Gives a shell a line that we printed. Acceptance then comes from the server's counters."""
    line += f" --port {(port := free_port())}"
    with served_by(line, port, log, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}", **UNCOMPILED) as url:
        done = run_lens("bench", *DEMO, *work, "--engine", "vllm", "--url", url)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def what_a_stranger_gets():
    """From run 1's server, once that has answered a prompt: statuses without its key, its command line, and the key."""
    worker = worker_of(1)
    eventually(lambda: runs.entries(1, RECORD) or not runs.load_run(1).is_active, patience_s=600)
    server = next(each for each in worker.children(recursive=True) if "--port" in each.cmdline())
    with httpx2.Client(base_url=f"http://127.0.0.1:{after('--port', server.cmdline())}", trust_env=False) as client:
        answers = [*map(client.get, ("/v1/models", "/metrics")), *map(client.post, ("/invocations", "/tokenize"))]
    return {each.status_code for each in answers}, " ".join(server.cmdline()), server.environ()["VLLM_API_KEY"]


def test_launched_vllm_equals_its_baseline_and_the_builtin_engine(lens, programs, builtin, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_VLLM_COMMAND", str(programs / "vllm"))
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--enforce-eager --api-key sk-operators-own")
    with ThreadPoolExecutor(1) as pool:
        visit = pool.submit(what_a_stranger_gets)
        outcome = lens("bench", *DEMO, *WORK, "--engine", "vllm", "--dtype", "float32")
    assert outcome.status == 0, outcome.err
    statuses, command, key = visit.result()
    assert statuses == {401} and "without the key" not in outcome.err
    assert not [secret for secret in (key, "sk-operators-own") if secret in command + runs.log_path(1).read_text()]
    assert outcome.json["identical_outputs"]
    assert agrees(outcome.json, builtin)
    assert outcome.json["variants"][0]["new_tokens"] == builtin["variants"][0]["new_tokens"]
    assert max(record.new_tokens for record in load_results(1).records) == 88
    assert "the engine gets what this config can give" in lens("bench", *DEMO, "--replay-run", 1).err


def test_the_checkups_command_is_the_exports_and_serves_at_the_reported_length(lens, programs, builtin, tmp_path):
    found = lens("checkup", *DEMO, *WORK, "--dtype", "float32", "--export", tmp_path / "export").json
    line = shlex.join(found["command"])
    assert exported(lens, tmp_path / "export", "--force") == line
    served = attached(programs, line, tmp_path / "log")
    assert "from the server's counters" in served["remarks"][0]
    assert agrees(served, builtin) and agrees(served, found)


def test_an_export_for_speculators_is_served_by_the_command_that_we_print(lens, programs, builtin, tmp_path):
    line = exported(lens, tmp_path / "export", "--format", "speculators")
    assert agrees(attached(programs, line, tmp_path / "log"), builtin)


def test_an_export_with_wrong_layer_ids_fails_the_comparison(lens, programs, builtin, tmp_path):
    short = [*WORK, "--max-new-tokens", 32]  # Without accepted drafts it is slow.
    served = attached(
        programs, exported(lens, tmp_path / "export", "--set", "target_layer_ids=[0,1,2,3]"), tmp_path / "log", short
    )
    assert served["acceptance_length"] < 1.3 and not agrees(served, builtin)
    assert "it is the engine" in lens("bench", *DEMO, "--replay-run", 1).err


def test_the_plan_gives_a_27b_request_what_vllms_own_sizing_does(lens, programs, large_pair, tmp_path):
    drafter, target = large_pair
    (config := tmp_path / "config.json").write_text(lens("config", drafter, "--target", target).out)
    cases = [(4096, 15), (32768, 7), (1024, 1), (262144, 15)]
    printed = shlex.split(lens("traces", drafter, "--target", target, "--context-length", 32771).out)
    extractions = [(400, 1, 64), (32768, 1, 5), (32771, 1, 5), (int(after("--max-model-len", printed)), 1, 5)]
    command = [programs / "python", "-P", ROOT / "tests/support/vllm_sizing.py", target / "config.json", config]
    environment = os.environ | Vllm.environment | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        command, input=json.dumps(cases + extractions), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    sizes = json.loads(done.stdout.splitlines()[-1])
    served, extracted = sizes[: len(cases)], sizes[len(cases) :]
    assert extracted[-1] < min(extracted[1:-1])  # The context in our command is the longest, and yet takes least.
    for (context, _, layers), theirs in zip(extractions, extracted, strict=True):
        setting = Setting(context_length=context, drafts=1, extracted_layers=layers)
        opened, nothing = read_target(open_model(str(target))), SpeculatorMemory(Method.NGRAM)
        parts = Plan(Vllm(), opened, nothing, setting, [named_card("H100")]).parts
        assert parts["caches"] + parts["recurrent_states"] == pytest.approx(theirs, rel=0.001)
    for (context, drafts), theirs in zip(cases, served, strict=True):
        asked = ["--card", "H100", "--context-length", context, "--drafts", drafts, "--json"]
        parts = lens("plan", drafter, "--target", target, *asked).json["engines"]["vllm"]["parts"]
        assert parts["caches"] + parts["recurrent_states"] == pytest.approx(theirs, rel=0.001)


PARSE = """
import json, sys
from speculators import SpeculatorModelConfig

config = SpeculatorModelConfig.from_dict(json.load(sys.stdin))
layers, proposal = config.transformer_layer_config, config.speculators_config.proposal_methods[0]
found = {name: getattr(config, name) for name in sys.argv[1].split()}
found |= {name: getattr(layers, name) for name in sys.argv[2].split()}
print(json.dumps(found | {"class": type(config).__name__, "drafts": proposal.speculative_tokens}))
"""


def test_the_speculators_package_reads_the_values_that_we_meant(lens, programs):
    own = {"aux_hidden_state_layer_ids": [2, 17, 32, 47, 62], "mask_token_id": 248070, "block_size": 16}
    own |= {"draft_vocab_size": 248320}
    layers = {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 5, "vocab_size": 248320}
    layers |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": 2048}
    layers |= {"layer_types": ["sliding_attention"] * 4 + ["full_attention"]}
    layers |= {"rope_parameters": {"rope_type": "default", "rope_theta": 10_000_000}}
    pair = ["example:qwen3.6-27b-drafter", "--target", "example:qwen3.6-27b"]
    text = lens("config", *pair, "--format", "speculators").out
    command = [programs / "python", "-c", PARSE, " ".join(own), " ".join(layers)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == own | layers | {"class": "DFlashSpeculatorConfig", "drafts": 15}
