"""Every engine gets the same prompt, and none has seen it before."""

import pytest

from dflash_core.kinds import load_results
from dflash_core.target.chat_template import thinks_by_default
from tests.support.engine import running
from tests.support.ggufs import COMMAND, tiny_target

TURNS = "{% for m in messages %}<|im_start|>{{ m['content'] }}<|im_end|>{% endfor %}<|im_start|>"
OFF_UNLESS_ASKED = (
    TURNS + "{% if enable_thinking is defined and enable_thinking %}<think>{% else %}<think></think>{% endif %}"
)
ON_UNLESS_ASKED = TURNS + "{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}"
EFFORT = "{{ 'Reasoning: ' + (reasoning_effort | default('medium')) }}"


@pytest.mark.parametrize(
    ("template", "default"),
    [
        (OFF_UNLESS_ASKED, False),
        ("{% generation %}" + ON_UNLESS_ASKED + "{%- endgeneration %}", True),
        (TURNS, None),
        ("{{ enable_thinking }}", None),
        ("{{ enable_thinking.__class__.__mro__[1].__subclasses__() }}", None),
        ("{% enable_thinking", None),
    ],
)
def test_a_templates_default_is_found_by_rendering_it(template, default):
    assert thinks_by_default(template) is default


def test_llama_cpp_answers_the_prompt_that_the_builtin_engine_does(lens, tmp_path, monkeypatch):
    """It would switch thinking on by itself."""
    monkeypatch.setattr("tests.support.ggufs.TEMPLATE", EFFORT + OFF_UNLESS_ASKED)
    monkeypatch.setenv(*next(iter(COMMAND.items())))
    target = tiny_target(tmp_path / "target")
    work = ["--method", "ngram", "--limit", 2, "--max-new-tokens", 4, "--reasoning-effort", "low"]

    served = lens("bench", "--target", target, "--engine", "llamacpp", *work)
    own = lens("bench", "--target", tmp_path / "target", *work)

    for outcome in (served, own):
        assert "Thinking off, as the chat template has it. Reasoning effort low." in outcome.out, outcome.err
    lengths = [{(each.prompt, each.prompt_tokens) for each in load_results(run).records} for run in (1, 2)]
    text = load_results(1).request.prompts[0].text
    assert lengths[0] == lengths[1] and (0, len(f"Reasoning: low{text}<think></think>".encode()) + 3) in lengths[0]


def test_a_reasoning_effort_reaches_a_server_in_both_of_its_places(lens):
    with running() as stub:
        assert (
            lens("bench", "--engine", "vllm", "--url", stub.url, "--limit", 1, "--reasoning-effort", "high").status == 0
        )
    assert (stub.bodies[-1]["reasoning_effort"], stub.bodies[-1]["chat_template_kwargs"]) == (
        "high",
        {"reasoning_effort": "high"},
    )
    assert (
        "Reasoning effort must" in lens("bench", "--engine", "vllm", "--url", stub.url, "--reasoning-effort", "x").err
    )


@pytest.mark.parametrize("algorithm", ["NGRAM", "DFLASH"])
def test_a_lookup_that_learns_never_meets_a_prompt_twice_before_it_is_measured(lens, algorithm):
    with running("sglang", algorithm=algorithm, delay_s=0.01) as stub:
        assert lens("bench", "--engine", "sglang", "--url", stub.url, "--limit", 6, "--concurrency", "1,3").status == 0
    assert len(stub.flushes) == (2 if algorithm == "NGRAM" else 0)
    for start in stub.flushes:
        first = stub.bodies[start : start + 6]
        assert len({str(body["messages"]) for body in first}) == 6 and {body["max_tokens"] for body in first} == {128}
