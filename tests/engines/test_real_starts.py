"""The loader's answer against real starts of the same vLLM, with the trained drafters and the real target."""

import pytest
from safetensors.torch import load_file, save_file

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.chat import load_chat
from dflash_core.finding import errors
from dflash_core.pair.examples import DEMO_DRAFTER
from dflash_core.prompts.given import default_prompts
from dflash_core.review.answer_findings import findings_in
from dflash_core.review.review import reviewed
from tests.support.asking import CPU_BUILD, answers_to, served_steps
from tests.support.files import write_json
from tests.support.in_process import ran
from tests.support.mutations import SOURCES

pytestmark = pytest.mark.engines

NEW_TOKENS, REACHED = 56, 0.9
K_NORM = "layers.{}.self_attn.k_norm.weight"
CASES = {
    "sound": ("dflash", "dflash", {}, None),
    "sound, in the speculators layout": ("dflash", "speculators", {}, None),
    "a vocabulary less its padding": ("dflash", "dflash", {"vocab_size": 49088}, None),
    "other ids under vLLM's own key": ("dflash", "dflash", {"eagle_aux_hidden_state_layer_ids": [1, 2, 3, 4]}, None),
    "ids only at the top level": (
        "dflash",
        "dflash",
        {"dflash_config": {"mask_token_id": 16}, "target_layer_ids": [6, 15, 22, 28]},
        None,
    ),
    "half the heads": ("dflash", "dflash", {"num_attention_heads": 4}, None),
    "another activation": ("dflash", "dflash", {"hidden_act": "gelu"}, None),
    "no fc": ("dflash", "dflash", {}, "fc.weight"),
    "a draft vocabulary without a head": ("dflash", "dflash", {"draft_vocab_size": 200}, None),
    "EAGLE-3, sound": ("eagle3", "dflash", {}, None),
    "EAGLE-3, with the tied flag": ("eagle3", "dflash", {"tie_word_embeddings": True}, None),
    "EAGLE-3, without its token map": ("eagle3", "dflash", {}, "d2t"),
}


def written(folder, target, family, layout, changes, missing):
    source = open_pair(str(SOURCES[family]), str(target))
    export_drafter(source, generate_config(source), folder, format=layout)
    write_json(folder / "config.json", open_pair(str(folder), str(target)).drafter.config.content | changes)
    with_weights(folder, lambda weights: {name: each for name, each in weights.items() if name != missing})
    return open_pair(str(folder), str(target))


def with_weights(folder, change):
    weights = change({name: each.clone() for name, each in load_file(folder / "model.safetensors").items()})
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors")


@pytest.fixture(scope="module")
def prompts(demo_target):
    pair = open_pair(DEMO_DRAFTER, str(demo_target))
    chosen, chat = [default_prompts(pair)[place] for place in (2, 3, 5)], load_chat(pair.target.checkpoint, no_progress)
    return chosen, [chat.encode(prompt, {}) for prompt in chosen]


def replayed_steps(pair, prompts):
    records = ran(pair, prompts=prompts, max_new_tokens=NEW_TOKENS, engine="replay").records
    return [record.acceptance.by_step for record in records if record.acceptance]


def length(steps):
    """Without each answer's last step, in which vLLM accepts past the limit."""
    counts = [count for each in steps for count in each[:-1]]
    return 1 + sum(counts) / len(counts)


def test_the_answer_predicts_whether_a_served_drafter_reaches_its_acceptance_length(demo_target, prompts, tmp_path):
    pairs = [written(tmp_path / str(place), demo_target, *case) for place, case in enumerate(CASES.values())]
    own = {
        family: length(replayed_steps(open_pair(str(SOURCES[family]), str(demo_target)), prompts[0]))
        for family in ("dflash", "eagle3")
    }

    answers, served = answers_to(pairs, CPU_BUILD, tmp_path), served_steps(pairs, prompts[1], NEW_TOKENS)

    predicted, reached = {}, {}
    for (name, case), pair, answer, steps in zip(CASES.items(), pairs, answers, served, strict=True):
        assert not answer.unknown_because
        predicted[name] = not errors(list(findings_in(reviewed(pair), "vllm", answer)))
        reached[name] = bool(steps) and length(steps) >= REACHED * own[case[0]]
        print(f"{name}: predicted {predicted[name]}, served {steps and round(length(steps), 2)} of {own[case[0]]:.2f}")
    assert predicted == reached and sum(reached.values()) == 5


def test_the_cpu_build_takes_our_very_steps_once_all_layers_norm_their_keys_alike(demo_target, prompts, tmp_path):
    """Its CPU kernel norms every layer's context keys with the first layer's weights. That is its only difference."""
    as_trained, _ = (written(tmp_path / name, demo_target, *CASES["sound"]) for name in ("trained", "alike"))
    with_weights(tmp_path / "alike", lambda weights: weights | {K_NORM.format(1): weights[K_NORM.format(0)].clone()})
    pairs = [as_trained, open_pair(str(tmp_path / "alike"), str(demo_target))]

    agreeing = [
        [each[:-1] for each in steps] == [each[:-1] for each in replayed_steps(pair, prompts[0])]
        for pair, steps in zip(pairs, served_steps(pairs, prompts[1], NEW_TOKENS), strict=True)
    ]

    assert agreeing == [False, True]
