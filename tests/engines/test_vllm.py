"""A real vLLM with the demo pair, and the real speculators package."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dflash_core.engines.vllm import Vllm
from dflash_core.jobs.results import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from scripts.dashboard import free_port
from tests.conftest import ROOT
from tests.support.local import run_lens, served_by

pytestmark = pytest.mark.engines

DEMO = [DEMO_DRAFTER, "--target", DEMO_TARGET]
WORK = ["--limit", 6, "--max-new-tokens", 88, "--json"]
UNCOMPILED = {"TORCHDYNAMO_DISABLE": "1", "VLLM_USE_AOT_COMPILE": "0"}
"""The CPU build would spend minutes compiling. These stand in the environment, so that the command stays as printed."""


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


def attached(lens, programs, folder, *options, work=WORK):
    """Gives a shell the very line that `export` prints. Acceptance then comes from the server's counters."""
    port, log = free_port(), folder.with_name("log")
    line = lens("export", *DEMO, "-o", folder, "--dtype", "float32", "--port", port, *options).out.splitlines()[0]
    with served_by(line, port, log, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}", **UNCOMPILED) as url:
        done = run_lens("bench", *DEMO, *work, "--engine", "vllm", "--url", url)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_launched_vllm_equals_its_baseline_and_the_builtin_engine(lens, programs, builtin, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_VLLM_COMMAND", str(programs / "vllm"))
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", "--enforce-eager")
    outcome = lens("bench", *DEMO, *WORK, "--engine", "vllm", "--dtype", "float32")
    assert outcome.status == 0, outcome.err
    assert outcome.json["identical_outputs"]
    assert agrees(outcome.json, builtin)
    assert outcome.json["variants"][0]["new_tokens"] == builtin["variants"][0]["new_tokens"]
    assert max(record.new_tokens for record in load_results(1).records) == 88
    assert "the engine gets what this config can give" in lens("bench", *DEMO, "--beside", 1).err


@pytest.mark.parametrize("layout", ["dflash", "speculators"])
def test_an_export_is_served_by_the_command_that_we_print(lens, programs, builtin, tmp_path, layout):
    served = attached(lens, programs, tmp_path / "export", "--format", layout)
    assert "from the server's counters" in served["remarks"][0]
    assert agrees(served, builtin)


def test_an_export_with_wrong_layer_ids_fails_the_comparison(lens, programs, builtin, tmp_path):
    short = [*WORK, "--max-new-tokens", 32]  # Without accepted drafts it is slow.
    served = attached(lens, programs, tmp_path / "export", "--set", "target_layer_ids=[0,1,2,3]", work=short)
    assert served["acceptance_length"] < 1.3 and not agrees(served, builtin)
    assert "it is the engine" in lens("bench", *DEMO, "--beside", 1).err


def test_the_plan_gives_a_27b_request_what_vllms_own_sizing_does(lens, programs, large_pair, tmp_path):
    drafter, target = large_pair
    (config := tmp_path / "config.json").write_text(lens("config", drafter, "--target", target).out)
    cases = [(4096, 15), (32768, 7), (1024, 1), (262144, 15)]
    command = [programs / "python", "-P", ROOT / "tests/support/vllm_sizing.py", target / "config.json", config]
    environment = os.environ | Vllm.environment | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, input=json.dumps(cases), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (context, drafts), theirs in zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True):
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
