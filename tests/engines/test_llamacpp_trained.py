"""Trained drafters and the real target on a real llama.cpp, started from the commands that we print."""

import os
import shlex
from functools import cache
from types import SimpleNamespace

import pytest
import torch

from dflash_core.api import generate_config, open_pair
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.load_target import load_target
from dflash_core.decode.speculation import Speculation
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.prompts.reading import load_prompts
from dflash_core.store import runs
from scripts.dashboard import free_port
from scripts.demo_prompts import TRAINED
from scripts.served import served_by
from tests.support.ggufs import LLAMA_SERVER, exported, rewritten, stored_tensors
from tests.support.tiny import GREEDY

pytestmark = pytest.mark.llamacpp

PROMPTS, NEW_TOKENS = 4, 88
NO_WINDOW = dict.fromkeys(f"dflash.attention.{key}" for key in ("sliding_window", "sliding_window_pattern", "causal"))


@pytest.fixture
def trained(request):
    def find(name):
        folder = DEMO_FOLDER if name == "demo" else request.getfixturevalue("reference") / "probe" / name
        return SimpleNamespace(
            folder=folder, prompts=DEMO_PROMPTS if name == "demo" else folder.parent / "prompts.jsonl"
        )

    return find


@pytest.fixture(scope="module")
def builtin_length(demo_target):
    target, chat = load_target(open_model(DEMO_TARGET), torch.float32, lambda *_: None)

    @cache
    def length(drafter, prompts):
        pair = open_pair(str(drafter), DEMO_TARGET)
        config, weights = generate_config(pair), read_weights(pair.drafter, target.embedding, lambda *_: None)
        proposer = build_proposer(config.spec, weights, target.embedding, target.model.get_output_embeddings())
        chain = Speculation(proposer, config.stated.drafts)
        answers = (chat.encode(prompt, {}) for prompt in load_prompts(prompts)[:PROMPTS])
        steps = [
            step for each in answers for step in list(Decoder(target, each, NEW_TOKENS, GREEDY, chain).steps())[1:]
        ]
        return sum(len(step.tokens) for step in steps) / len(steps)

    return length


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    (program := tmp_path_factory.mktemp("bin") / "llama-server").write_text(
        f'#!/bin/sh\nexec {shlex.join(LLAMA_SERVER)} "$@"'
    )
    program.chmod(0o755)
    return f"{program.parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def measure(lens, programs, tmp_path):
    def served(line, port, prompts):
        with served_by(line, port, tmp_path / "log", PATH=programs) as url:
            work = ["--prompts", prompts, "--limit", PROMPTS, "--max-new-tokens", NEW_TOKENS, "--json"]
            outcome = lens("bench", "--engine", "llamacpp", "--url", url, *work)
        assert outcome.status == 0, outcome.err
        texts = [record.text for record in load_results(runs.recent_runs()[0].id).records]
        return SimpleNamespace(length=outcome.json["acceptance_length"], texts=texts)

    return served


@pytest.fixture
def export_and_measure(lens, measure, demo_gguf, tmp_path):
    def run(drafter, prompts, *options):
        port, path = free_port(), tmp_path / f"export-{len(runs.recent_runs())}.gguf"
        outcome = lens(
            "export", drafter, "--target", demo_gguf, "--format", "gguf", "-o", path, "--port", port, *options
        )
        assert outcome.status == 0, outcome.err
        return SimpleNamespace(**vars(measure(outcome.out, port, prompts)), path=path)

    return run


@pytest.fixture(scope="module")
def baselines():
    """By prompts file, llama.cpp's answers without a drafter."""
    return {}


@pytest.mark.parametrize("name", ["demo", "full", "sliding"])
def test_an_export_drafts_as_on_the_builtin_engine(
    trained, export_and_measure, measure, builtin_length, baselines, demo_gguf, name
):
    drafter = trained(name)
    served = export_and_measure(drafter.folder, drafter.prompts, "--gguf-type", "F32")
    assert served.length > 2.5 and served.length == pytest.approx(
        builtin_length(drafter.folder, drafter.prompts), rel=0.01
    )
    if drafter.prompts not in baselines:
        port = free_port()
        baselines[drafter.prompts] = measure(f"llama-server -m {demo_gguf} -fa on --port {port}", port, drafter.prompts)
    assert served.texts == baselines[drafter.prompts].texts and baselines[drafter.prompts].length is None
    print(f"{name}: {served.length:.3f} on llama.cpp, {builtin_length(drafter.folder, drafter.prompts):.3f} built in")


@pytest.mark.parametrize("family", ["dspark", "eagle3"])
def test_the_other_trained_families_draft_as_on_the_builtin_engine(export_and_measure, builtin_length, family):
    served = export_and_measure(TRAINED / family, DEMO_PROMPTS, "--gguf-type", "F32")
    expected = builtin_length(TRAINED / family, DEMO_PROMPTS)
    print(f"{family}: {served.length:.3f} on llama.cpp, {expected:.3f} built in")
    assert expected >= {"dspark": 3.2, "eagle3": 2.5}[family] and served.length == pytest.approx(expected, rel=0.01)


def test_q8_0_loads_and_costs_little(export_and_measure, builtin_length):
    served = export_and_measure(DEMO_FOLDER, DEMO_PROMPTS, "--gguf-type", "Q8_0")
    print(f"Q8_0: {served.length:.3f} on llama.cpp, {builtin_length(served.path, DEMO_PROMPTS):.3f} built in")
    for length in (served.length, builtin_length(served.path, DEMO_PROMPTS)):
        assert length == pytest.approx(builtin_length(DEMO_FOLDER, DEMO_PROMPTS), rel=0.03)


@pytest.mark.usefixtures("shared_traces")
@pytest.mark.parametrize(
    ("name", "fault"),
    [("full", {"dflash.target_layers": [3, 12, 19, 25]}), ("sliding", NO_WINDOW)],
    ids=["ids", "window"],
)
def test_calibration_finds_what_a_conversion_lost(
    lens, trained, export_and_measure, builtin_length, demo_gguf, tmp_path, name, fault
):
    """The faulty file has no record of its config and none beside it, so only a measurement can show the fault."""
    drafter = trained(name)
    sound = exported(drafter.folder, demo_gguf, tmp_path / "sound.gguf", "F32")
    wrong, found = rewritten(sound, tmp_path / "wrong.gguf", fault), tmp_path / "found.json"
    expected = builtin_length(drafter.folder, drafter.prompts)
    assert builtin_length(wrong, drafter.prompts) < 0.98 * expected
    outcome = lens(
        "calibrate",
        wrong,
        "--target",
        DEMO_TARGET,
        "--prompts",
        drafter.prompts,
        "-o",
        found,
        "--max-new-tokens",
        NEW_TOKENS,
    )
    assert outcome.status == 0, outcome.err
    mended = export_and_measure(wrong, drafter.prompts, "--config", found)
    print(f"{name}: {builtin_length(wrong, drafter.prompts):.3f} with the fault, {mended.length:.3f} once mended")
    assert stored_tensors(mended.path) == stored_tensors(sound)
    assert mended.length == pytest.approx(expected, rel=0.01)
