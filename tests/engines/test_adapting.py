"""Our training against the real trainers', the hand-over on the real speculators, and an export on the real vLLM."""

import json
import shlex

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from dflash_core import api
from dflash_core.adapting.kind import ADAPTATION
from dflash_core.adapting.splitting import Part
from scripts.mtp_targets import SPOKEN
from tests.support.adapting import learnable_target, prompts_file, stated, traced, trainer_for
from tests.support.asking import served_steps
from tests.support.families import family_drafter
from tests.support.ggufs import tiny_drafter
from tests.support.tiny import VOCABULARY, save_target, tiny_model
from tests.support.trainers import SERVABLE, run_in_engines

pytestmark = pytest.mark.engines
PROMPT_TOKENS, TOKENS = 100, 129  # speculators' attention works in blocks of 128.


@pytest.fixture
def drafters(tiny_ggufs, tmp_path):
    others = {
        name: family_drafter(tmp_path / "own" / name, tiny_ggufs.target_folder, name) for name in ("dspark", "eagle3")
    }
    return {"dflash": tiny_ggufs.drafter_folder} | others


def test_each_familys_loss_and_gradients_equal_a_real_trainers(tiny_ggufs, drafters, tmp_path):
    (tmp_path / "target").symlink_to(tiny_ggufs.target_folder)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "target").requires_grad_(False)
    model.generation_config.eos_token_id = None
    prompt = torch.randint(200, (1, PROMPT_TOKENS), generator=torch.manual_seed(0))
    tokens, outputs = model.generate(prompt, max_new_tokens=TOKENS - PROMPT_TOKENS, do_sample=False)[0], []
    for layer in model.model.layers:
        layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output[0]))
    model(tokens[None])
    assert set(tokens[PROMPT_TOKENS:].tolist()) == set(SPOKEN)
    given = {"tokens": tokens, "outputs": torch.stack(outputs, 1), "prompt_length": torch.tensor(PROMPT_TOKENS)}
    save_file(given, tmp_path / "given")
    sequence = traced(tmp_path / "trace", tokens, given["outputs"], PROMPT_TOKENS)
    pairs = {name: api.open_pair(str(folder), str(tiny_ggufs.target_folder)) for name, folder in drafters.items()}
    for name, pair in pairs.items():
        layout = "speculators" if name == "eagle3" else "dflash"
        api.export_drafter(pair, api.generate_config(pair), tmp_path / name, format=layout)
    run_in_engines("real_losses.py", tmp_path)

    found = load_file(tmp_path / "found")
    for name, pair in pairs.items():
        trainer = trainer_for(pair, [sequence])
        first = PROMPT_TOKENS - 6 if name == "eagle3" else PROMPT_TOKENS  # Its chains may start in the prompt.
        own = {"loss": trainer.add_gradients([sequence], [torch.arange(first, TOKENS - 1)])}
        own |= {key: trainer.weights[key].grad for key in trainer.trained}
        theirs = {key.partition("/")[2]: value for key, value in found.items() if key.startswith(name)}
        torch.testing.assert_close(own, theirs, atol=2e-5, rtol=1e-3, msg=lambda text, name=name: f"{name}: {text}")


def test_speculators_runs_the_hand_over_and_track_follows_it(lens, tmp_path):
    target = learnable_target(tmp_path / "target")
    drafters = {"dflash": tiny_drafter(tmp_path / "own/dflash", target)}
    drafters |= {n: family_drafter(tmp_path / "own" / n, target, n, range(300)) for n in ("dspark", "eagle3")}
    work = [
        "--target",
        target,
        "--prompts",
        prompts_file(tmp_path / "prompts.txt", 100),
        "--max-new-tokens",
        16,
    ]
    commands = [
        list(
            map(
                shlex.split,
                lens("adapt", stated(folder), *work, "-o", tmp_path / name, "--hand-over", "--json").json["commands"],
            )
        )
        for name, folder in drafters.items()
    ]
    run_in_engines(
        "speculators_on_cpu.py", json.dumps([[*training, "--max-anchors", "64"] for training, _ in commands])
    )
    for _, tracking in commands:
        found = lens(*(word for word in tracking[1:] if word != "--watch"), "--json").json
        print(found["verdict"])
        assert [each["status"] for each in found["checkpoints"]] == ["scored"] * 5
        assert found["best"]["acceptance_length"] > found["reference"]["acceptance_length"]


def test_the_real_vllm_serves_an_adapted_drafter_at_the_reported_length(tmp_path):
    target = save_target(tiny_model("qwen3", **SERVABLE), tmp_path / "target")
    drafter = tiny_drafter(tmp_path / "drafter", target, vocab_size=VOCABULARY, mask_token_id=3)
    tokens = torch.randint(4, VOCABULARY, (100, 4), generator=torch.manual_seed(1)).tolist()
    texts = [" ".join(map(str, each)) for each in tokens]
    found = api.adapt(
        api.open_pair(str(drafter), str(target)), prompts=texts, max_new_tokens=28, output=tmp_path / "out"
    )
    request = ADAPTATION.result(found.run_id).request
    judges = [tokens[texts.index(request.prompts[index].text)] for index in request.indexes(Part.JUDGE)]
    (served,) = served_steps([api.open_pair(str(found.exported), str(target))], judges, 28)
    length = 27 * len(judges) / sum(map(len, served))  # vLLM accepts past the limit, so only its steps are counted.
    print(f"{found.verdict} On vLLM: {length:.3f}")
    assert found.outcome == "better" and length == pytest.approx(found.after.value, rel=0.03)
