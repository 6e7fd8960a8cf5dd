"""flash-linear-attention's real kernel, which Triton's interpreter runs on a CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.engines

PROGRAM = """
import json, torch
from dflash_core.decode import hybrid
from dflash_core.decode.delta_rule import chain_rule
from dflash_core.decode.machine import kernels
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import chain
from scripts.lines import largest_error, random_tree
from tests.support.tiny import VOCABULARY, tiny_model

real, launches = chain_rule("cuda").kernel, []
rule = type(chain_rule("cuda"))(lambda *a, **k: launches.append(1) or real(*a, **k))
hybrid.chain_rule = lambda _: rule
target, prompt = TargetModel(tiny_model("qwen3.5")), torch.tensor([5, 17, 42])
tree = random_tree(6, VOCABULARY, prompt.device)
errors = [largest_error(target, prompt, each) for each in (tree, chain(tree.tokens[:1], tree.tokens[1:4]))]
print(json.dumps({"error": max(errors), "launches": len(launches), "kernels": kernels(target, "cuda")}))
"""


def test_plain_steps_chains_and_their_rollback_hold_on_the_fused_kernel():
    kernels = {"PYTHONPATH": str(Path(os.environ["TEST_ENGINES"], "kernels")), "TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | kernels, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["error"] < 1e-4 and found["launches"] > 0
    assert "flash-linear-attention" in found["kernels"]
