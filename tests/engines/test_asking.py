"""Asking an engine: a real llama.cpp, installs that give no answer, and what an answer does to a verdict."""

import json
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

from dflash_core.api import Answer, InputError, ask_engines, generate_config, open_pair
from dflash_core.engines.asking import llamacpp_probe, python_probe
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.answer import LayerInEffect
from dflash_core.review.with_answers import review_with_answers
from dflash_core.store import runs
from tests.support.files import drafter_shapes, make_drafter, write_json
from tests.support.ggufs import COMMAND, rewritten

LAYER = LayerInEffect(None, False, 5e6, 1.0, 1.0)
SOUND = Answer(
    "9.9",
    model_class="Net",
    taps=[1, 5, 9],
    fc_width=192,
    mask_token_id=984,
    layers=[LAYER] * 2,
    head="target",
    head_rows=1000,
)


@pytest.fixture
def llamacpp(monkeypatch):
    """The runs of its loader."""
    monkeypatch.setenv(*next(iter(COMMAND.items())))
    commands, run = [], llamacpp_probe.output_of
    monkeypatch.setattr(
        llamacpp_probe, "output_of", lambda command, *rest: commands.append(command) or run(command, *rest)
    )
    return commands


def asked(lens, drafter, target, *more):
    return lens("check", drafter, "--target", target, "--ask-engine", "--json", *more)


def test_llama_cpp_answers_from_a_header_and_once_for_each_content(lens, llamacpp, tiny_ggufs, tmp_path):
    mine = rewritten(tiny_ggufs.drafter, tmp_path / "mine.gguf")
    for _ in range(2):
        engines = asked(lens, mine, tiny_ggufs.target).json["engines"]
        own, answer = engines["llamacpp"], engines["llamacpp"]["answer"]
        assert (own["state"], own["answered_by"], engines["vllm"]["answered_by"]) == ("loads", "engine", "rules")
        assert (answer["taps"], answer["mask_token_id"], answer["model_class"]) == ([0, 2], 259, "dflash")
        assert [(each["window"], each["causal"]) for each in answer["layers"]] == [(6, True)] * 2
    assert len(llamacpp) == 1 and str(mine) not in llamacpp[0] and "--port" not in llamacpp[0]

    rewritten(tiny_ggufs.drafter, mine, tensors={"blk.1.ffn_norm.weight": None})
    outcome = asked(lens, mine, tiny_ggufs.target)
    assert outcome.status == 1 and "blk.1.ffn_norm.weight" in outcome.json["engines"]["llamacpp"]["answer"]["error"]


def test_llama_cpp_overrules_our_rules_and_both_are_shown(lens, llamacpp, tiny_ggufs, tmp_path):
    """It has optional norms that we do not model."""
    extra = {f"blk.{i}.post_attention_norm.weight": np.ones(64, np.float32) for i in (0, 1)}
    pair = [rewritten(tiny_ggufs.drafter, tmp_path / "d.gguf", tensors=extra), "--target", tiny_ggufs.target]
    assert "llama.cpp b11549: Unknown" in lens("check", *pair, "--engine", "llamacpp").out
    out = lens("check", *pair, "--engine", "llamacpp", "--ask-engine").out
    assert ": Loads [by its own loader]\n    Our rules for llama.cpp b11549 say: Unknown" in out


def test_a_launch_asks_first_and_starts_no_server_for_a_drafter_that_is_refused(lens, llamacpp, tiny_ggufs, tmp_path):
    odd = rewritten(tiny_ggufs.drafter, tmp_path / "d.gguf", {"dflash.attention.scale": "large"})
    pair = [odd, "--target", tiny_ggufs.target, "--engine", "llamacpp"]
    assert lens("check", *pair).status == 0
    outcome = lens("bench", *pair, "--limit", 1)
    assert outcome.status == 1 and "was not started" in outcome.err and "dflash.attention.scale" in outcome.err
    assert "--port" not in runs.log_path(1).read_text()


@pytest.mark.parametrize(
    ("package", "reason"),
    [
        (None, "It is not installed for"),
        (
            "import time; open(__file__ + '.pid', 'w').write(str(__import__('os').getpid())); time.sleep(600)",
            "no answer in",
        ),
        ("import os; os.abort()", "It crashed: "),
        ("raise ImportError('libcuda.so.1')", "libcuda.so.1"),
    ],
    ids=["missing", "hangs", "crashes", "does not import"],
)
def test_an_engine_that_gives_no_answer_is_unknown_even_where_our_rules_say_that_it_fails(
    lens, drafter, target, tmp_path, monkeypatch, home, package, reason
):
    (site := tmp_path / "site").mkdir()
    if package:  # The probe's first import is torch.
        (site / "torch.py").write_text(package)
        (site / "vllm.py").touch()
    monkeypatch.setenv("DFLASH_LENS_VLLM_PYTHON", f"env PYTHONPATH={site} {sys.executable}")
    monkeypatch.setenv("DFLASH_LENS_ASK_TIMEOUT_S", "3" if "sleep" in (package or "") else "120")
    found = asked(lens, drafter, target, "--engine", "vllm", "--set", "head_dim=8").json
    own = found["engines"]["vllm"]
    assert (own["state"], own["rules"]["state"], own["answered_by"]) == ("unknown", "fails", "rules")
    assert reason in found["verdicts"]["vllm"] and not (home / "answers").exists()
    assert not any(psutil.pid_exists(int(file.read_text())) for file in site.glob("*.pid"))


def test_only_servers_can_be_asked_and_only_about_their_own_format(drafter, target):
    pair = open_pair(str(drafter), str(target))
    assert ask_engines(pair).answers.keys() == {"vllm", "sglang"}
    assert "only about a GGUF" in ask_engines(pair, engines=["llamacpp"]).answers["llamacpp"].unknown_because
    with pytest.raises(InputError, match="can be asked"):
        ask_engines(pair, engines=["dflash"])


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_question_holds_no_weight_and_no_code_unless_that_is_trusted(drafter, target, monkeypatch, is_trusted):
    monkeypatch.setenv("DFLASH_LENS_TRUST_REMOTE_CODE", str(is_trusted))
    drafter.with_name("modeling.py").write_text("print()")
    pair = open_pair(str(drafter.parent), str(target))
    files = (
        python_probe.PythonProbe("vllm").question(pair, JsonFile("config.json", generate_config(pair).document)).files
    )
    assert files.keys() - {"question.json", "drafter/config.json", "target/config.json"} == (
        {"drafter/modeling.py"} if is_trusted else set()
    )
    assert json.loads(files["question.json"])["tensors"]["fc.weight"] == ["BF16", [64, 192]]


@pytest.mark.parametrize(
    ("changes", "summary"),
    [
        ({}, "Loads"),
        ({"ignored": ["t2d", "embed_tokens.weight"]}, "Loads"),
        ({"error": "ValueError: no"}, "Does not run: ValueError: no"),
        ({"never_loaded": ["qkv_proj.weight (k_proj)"]}, "Runs wrongly: 1 parameter never loaded"),
        ({"ignored": ["norm.weight"]}, "Runs wrongly: 1 tensor ignored"),
        ({"cut_short": ["fc.weight"]}, "Runs wrongly: 1 tensor cut short"),
        ({"padded": ["fc.weight"]}, "Unknown: 1 tensor padded"),
        ({"taps": [1, 5, 8]}, "Runs wrongly: target_layer_ids"),
        ({"fc_width": 128}, "Does not run: target_layer_ids"),
        ({"mask_token_id": None}, "Runs wrongly: mask_token_id"),
        ({"mask_token_id": 983}, "Runs wrongly: mask_token_id"),
        ({"layers": [LAYER, replace(LAYER, causal=True)]}, "Runs wrongly: is_causal"),
        ({"layers": [LAYER, replace(LAYER, window=9)]}, "Runs wrongly: sliding_window"),
        ({"layers": [replace(LAYER, rope_theta=1e4)] * 2}, "Runs wrongly: rope_theta"),
        ({"layers": [replace(LAYER, rope_factor=4.0)] * 2}, "Runs wrongly: rope_scaling"),
        ({"layers": [replace(LAYER, rope_share=0.25)] * 2}, "Runs wrongly: partial_rotary_factor"),
        ({"head_rows": 100}, "Runs wrongly: draft_vocab_size"),
        ({"head": "own", "head_rows": 100}, "Runs wrongly: d2t"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_what_an_answer_means(drafter, target, changes, summary):
    review = review_with_answers(open_pair(str(drafter), str(target)), None, {"vllm": replace(SOUND, **changes)})
    _, vllm, sglang, _ = review.verdicts
    assert (vllm.summary, vllm.label, vllm.answered_by, sglang.summary) == (summary, "vLLM 9.9", "engine", "Loads")
    assert (vllm.dissent is None) == (summary == "Loads")


def test_an_engine_overrules_only_what_its_loader_can_see(tmp_path, target):
    drafter = make_drafter(tmp_path / "d", drafter_shapes())
    sound = generate_config(open_pair(str(drafter), str(target))).settings

    def verdicts(**changes):
        write_json(drafter.with_name("config.json"), sound | changes)
        return review_with_answers(open_pair(str(drafter), str(target)), None, {"vllm": SOUND}).verdicts[1:3]

    assert [each.state for each in verdicts(hidden_act="gelu")] == ["loads", "fails"]
    drafter.write_bytes(drafter.read_bytes()[:-8])
    assert [each.state for each in verdicts()] == ["fails", "fails"]
