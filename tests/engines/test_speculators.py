"""Each family's draft logits, held against the speculators package, which loads our exports in its own format."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.load_target import load_target
from dflash_core.pair.export.export import export_drafter
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from tests.conftest import ROOT
from tests.support.families import CASES, family_drafter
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
