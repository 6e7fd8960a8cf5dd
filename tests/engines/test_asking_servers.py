"""Asking the real vLLM and SGLang, and holding the tables against their packages."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dflash_core.api import open_pair
from dflash_core.families.engines import TABLES
from dflash_core.review.with_answers import review_with_answers
from scripts.dashboard import LENS
from scripts.engine_tables.reading import ENGINES, read_table
from tests.conftest import ROOT
from tests.support.asking import answers_to, interpreter
from tests.support.files import drafter_shapes
from tests.support.reported import (
    EAGLE3,
    EAGLE3_CONFIG,
    GEMMA4,
    GEMMA4_CONFIG,
    GEMMA4_TARGET,
    LATENT,
    LATENT_CONFIG,
    OWN_HEAD,
    reported_pair,
)

pytestmark = pytest.mark.engines


def watched(*arguments):
    """The command's JSON, with every port and weights file that it or its children ever had open."""
    ports, files = set(), set()
    with subprocess.Popen([LENS, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as command:
        while command.poll() is None:
            with suppress(psutil.Error):
                for child in psutil.Process(command.pid).children(recursive=True):
                    ports.update(each.laddr for each in child.net_connections("inet"))
                    files.update(each.path for each in child.open_files() if each.path.endswith(".safetensors"))
            with suppress(subprocess.TimeoutExpired):
                command.wait(0.1)
        return json.loads(command.stdout.read()), ports, files


@pytest.mark.parametrize(
    ("engine", "version", "name"),
    [("vllm", "0.33.0", "DFlashQwen3ForCausalLM"), ("sglang", "0.5.23", "DFlashDraftModel")],
)
def test_the_27b_pair_is_asked_without_a_port_a_weight_or_a_card(large_pair, monkeypatch, home, engine, version, name):
    monkeypatch.setenv(f"DFLASH_LENS_{engine.upper()}_PYTHON", interpreter(engine))
    command = ["check", large_pair[0], "--target", large_pair[1], "--ask-engine", "--engine", engine, "--json"]
    found, ports, files = watched(*command)
    own, answer = found["engines"][engine], found["engines"][engine]["answer"]
    assert (own["state"], own["answered_by"], own["version"], ports, files) == (
        "loads",
        "engine",
        version,
        set(),
        set(),
    )
    assert (answer["model_class"], answer["taps"], answer["mask_token_id"]) == (name, [1, 16, 31, 46, 61], 248070)
    assert [(each["window"], each["causal"]) for each in answer["layers"]] == [(2048, True)] * 4 + [(None, False)]
    (kept,) = (home / "answers").iterdir()
    kept.write_text(json.dumps(answer | {"model_class": "Kept"}))
    assert watched(*command)[0]["engines"][engine]["answer"]["model_class"] == "Kept"


def test_an_answer_is_that_of_one_install_and_no_code_runs_unasked(lens, tmp_path, monkeypatch, demo_target):
    """The CPU build has only the V1 runner. Its interpreter is found from the server's command."""
    pair = [ROOT / "tests/trained/dspark", "--target", demo_target, "--ask-engine", "--engine", "vllm"]
    monkeypatch.setenv("DFLASH_LENS_VLLM_COMMAND", str(Path(os.environ["TEST_ENGINES"], "bin/vllm")))
    outcome = lens("check", *pair)
    assert outcome.status == 1 and "vLLM 0.32.0: Does not run" in outcome.out and "0.33.0 say: Loads" in outcome.out
    monkeypatch.setenv("DFLASH_LENS_VLLM_PYTHON", interpreter("vllm"))
    assert "vLLM 0.33.0: Loads [by its own loader]" in lens("check", *pair).out

    config = {"architectures": ["DFlashDraftModel"], "model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    pair = reported_pair(tmp_path, drafter_shapes(), config)
    (pair[0] / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    out = lens("check", *pair, "--ask-engine", "--engine", "vllm").out
    assert "Unknown. The drafter's config is a class in its own code" in out and not (tmp_path / "ran").exists()


def test_the_reported_drafters_on_both_servers(tmp_path):
    past_the_end = {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [4, 8, 12]}}
    gpt_oss = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"}
    gemma4 = GEMMA4_TARGET | {"global_head_dim": 32}
    headless = LATENT_CONFIG | {"draft_vocab_size": 1000}
    no_keys = {name: shape for name, shape in drafter_shapes().items() if "1.self_attn.k_proj" not in name}
    cases = [
        (drafter_shapes(), None, {}, "Loads", "Loads"),
        (no_keys, None, {}, "1 parameter never loaded", "1 parameter never loaded"),
        (GEMMA4, GEMMA4_CONFIG, gemma4, "Loads", "Does not run"),
        (GEMMA4, None, gemma4, "Loads", "Does not run"),
        (LATENT, headless, {}, "Loads", "1 parameter never loaded"),
        (EAGLE3, EAGLE3_CONFIG | past_the_end, gpt_oss, "Runs wrongly: target_layer_ids", "Loads"),
        (
            EAGLE3 | OWN_HEAD,
            EAGLE3_CONFIG | {"draft_vocab_size": 100, "tie_word_embeddings": True},
            {},
            "Loads",
            "tie_word",
        ),
        (
            drafter_shapes(),
            None,
            {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"},
            "Loads",
            "Qwen2ForCausalLM",
        ),
    ]
    named = [reported_pair(tmp_path / str(place), *case[:2], **case[2]) for place, case in enumerate(cases)]
    pairs = [open_pair(str(drafter), str(target)) for drafter, _, target in named]
    for place, engine in enumerate(("vllm", "sglang")):
        answers = answers_to(pairs, engine, tmp_path)
        assert answers[1].never_loaded[0].endswith("self_attn.qkv_proj.weight (k_proj)")
        for pair, answer, case in zip(pairs, answers, cases, strict=True):
            verdict = review_with_answers(pair, None, {engine: answer}).verdicts[1 + place]
            assert verdict.answered_by == "engine" and case[3 + place] in verdict.summary, (engine, answer)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_table_is_what_the_pinned_engine_says(engine):
    assert read_table(Path(os.environ["TEST_ENGINES"]), engine) == json.loads((TABLES / f"{engine}.json").read_text())
