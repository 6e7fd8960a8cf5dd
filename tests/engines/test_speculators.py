"""Each family's draft logits, held against the speculators package, which loads our exports in its own format."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.api import export_drafter
from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.load_target import load_target
from dflash_core.families.base.fields import AUX_LAYER_IDS
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.parsing.dotted import find
from scripts.benchmarks.trainer_configs import changed_values
from tests.conftest import ROOT
from tests.support.families import CASES, family_drafter
from tests.support.files import TARGET_LAYERS
from tests.support.ggufs import HIDDEN, VOCABULARY, tiny_target
from tests.support.in_process import contender_at

pytestmark = pytest.mark.engines
ANCHOR, DRAFTS = 20, 4
GENERATOR = torch.Generator().manual_seed(0)
TOKENS = torch.randint(VOCABULARY, (129,), generator=GENERATOR)  # Its attention works in blocks of 128.
TAPS = torch.randn(129, 3 * HIDDEN, generator=GENERATOR)
HYBRIDS = ["qwen3.5", "qwen3.5 moe"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculators")
    for family in ("llama", *HYBRIDS):
        tiny_target(folder / family, family, mtp=family in HYBRIDS)
    for case in CASES:
        pair = open_pair(str(family_drafter(folder / "own" / case, folder / "llama", case)), str(folder / "llama"))
        export_drafter(pair, generate_config(pair), folder / case, format="speculators")
    return folder


@pytest.fixture(scope="module")
def theirs(folder):
    given = {"tokens": TOKENS, "taps": TAPS, "anchor": torch.tensor(ANCHOR), "drafts": torch.tensor(DRAFTS)}
    save_file(given, folder / "given")
    program = [Path(os.environ["TEST_ENGINES"], "bin/python"), "-P", ROOT / "tests/support/speculators_logits.py"]
    environment = os.environ | {"TORCHDYNAMO_DISABLE": "1", "HF_HUB_OFFLINE": "1"}
    command = [*program, "given", "found", *CASES, *HYBRIDS]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return load_file(folder / "found")


@pytest.mark.parametrize("case", [*CASES, *HYBRIDS])
@torch.inference_mode()
def test_draft_logits_equal_those_of_speculators(folder, theirs, case):
    is_mtp = case in HYBRIDS
    contender = contender_at(None if is_mtp else folder / "own" / case, folder / (case if is_mtp else "llama"))
    target, _ = load_target(contender.target.checkpoint, torch.float32, no_progress)
    proposer = load_source(contender, target.embedding, target.model.get_output_embeddings(), no_progress).source
    taps = target.forward(TOKENS, None, proposer.taps).taps if is_mtp else TAPS[:, : len(proposer.taps) * HIDDEN]
    context = proposer.context(proposer.drafter.mix(taps[None]), TOKENS.roll(-1)[None])
    previous = TOKENS[ANCHOR : ANCHOR + DRAFTS]

    states = proposer.states(
        previous[None, None],
        torch.tensor([[ANCHOR]]),
        context,
        proposer.drafter.spec.drafts if "dspark" in case else DRAFTS,
    )[0, 0]

    torch.testing.assert_close(proposer.logits(states), theirs[f"{case}.logits"], atol=2e-4, rtol=1e-4)
    if contender.rates_drafts:
        rated = proposer.drafter.confidence(states[:, :HIDDEN], previous)
        torch.testing.assert_close(rated, theirs[f"{case}.confidence"], atol=1e-4, rtol=1e-4)


OF_THE_WRITER = ("speculators_config", "speculators_version", "auto_map", "transformers_version", "embed_requires_grad")
RESPELT = ("architectures", "sliding_window_non_causal", "transformer_layer_config.model_type")
"""They are written as vLLM needs them for the same drafter. A switch that is off may be left out."""
WRITE_CONFIGS = """
import sys
from speculators.config import SpeculatorsConfig, VerifierConfig
from speculators.models.dflash import DFlashSpeculatorConfig
from speculators.models.dspark import DSparkSpeculatorConfig
from speculators.models.eagle3 import Eagle3SpeculatorConfig
from speculators.proposals.greedy import GreedyTokenProposalConfig
from transformers import LlamaConfig, Qwen3Config

sizes = dict(hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2, vocab_size=1000)
block = dict(aux_hidden_state_layer_ids=[2, 6, 10], mask_token_id=984)
for name, kind, own in [
    ("dflash", DFlashSpeculatorConfig, block),
    ("dspark", DSparkSpeculatorConfig, block),
    ("eagle3", Eagle3SpeculatorConfig, {}),
]:
    for layer in (LlamaConfig, Qwen3Config):
        served = SpeculatorsConfig(
            algorithm=name, proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=3)],
            default_proposal_method="greedy", verifier=VerifierConfig(name_or_path="target", architectures=[]),
        )
        layers = layer(**sizes, num_hidden_layers=1, head_dim=16)
        config = kind(transformer_layer_config=layers, speculators_config=served, draft_vocab_size=100, **own)
        config.save_pretrained(f"{sys.argv[1]}/{name}-{layer.model_type}")
"""


def test_no_config_that_speculators_writes_gets_an_error_or_another_value(lens, target, tmp_path):
    command = [Path(os.environ["TEST_ENGINES"], "bin/python"), "-c", WRITE_CONFIGS, tmp_path / "written"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    files = sorted(tmp_path.glob("written/*/config.json"))
    assert len(files) == 6
    for file in files:
        stated, outcome = json.loads(file.read_text()), lens("check", file, "--target", target, "--engine", "vllm")
        assert outcome.status == 0, outcome.out
        back = lens("config", file, "--target", target, "--format", "speculators").json
        if stated.get(AUX_LAYER_IDS, ...) is None:  # That means vLLM's default, which we write out.
            stated[AUX_LAYER_IDS] = [2, TARGET_LAYERS // 2, TARGET_LAYERS - 3]
        changed = [path for path in changed_values(stated, back) if find(stated, path) or find(back, path)]
        assert [path for path in changed if not path.startswith((*OF_THE_WRITER, *RESPELT))] == [], file.parent.name
