"""What the real trainers of `make test-engines` learn from, and how they are started."""

import os
import subprocess
from pathlib import Path

import torch
from safetensors.torch import save_file

PROMPT_TOKENS, NEW_TOKENS, ANSWERS = 4, 28, 96
SERVABLE = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 32, "initializer_range": 0.02}
"""Sizes that vLLM's CPU kernels take."""


def record_answers(model, folder):
    """The last state is the last layer's own output, before the final norm."""
    folder.mkdir()
    prompts = torch.randint(4, model.config.vocab_size, (ANSWERS, PROMPT_TOKENS), generator=torch.manual_seed(0))
    tokens = model.generate(prompts, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)
    last = []
    hook = model.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
    states = torch.stack([*model(tokens, output_hidden_states=True).hidden_states[:-1], last[0]], dim=2)
    hook.remove()
    is_answer = torch.arange(tokens.shape[1]) >= PROMPT_TOKENS
    for place in range(ANSWERS):
        answer = {"tokens": tokens[place].clone(), "loss_mask": is_answer, "states": states[place].clone()}
        save_file(answer, folder / f"{place:04}.safetensors")
    return folder


def run_in_engines(*arguments):
    """The engines' interpreter, with the trainers' packages. A name that ends in .py is a file beside this one."""
    engines = Path(os.environ["TEST_ENGINES"])
    words = [Path(__file__).with_name(each) if str(each).endswith(".py") else str(each) for each in arguments]
    variables = {"PYTHONPATH": str(engines / "trainers"), "GLOO_SOCKET_IFNAME": "lo", "TORCHDYNAMO_DISABLE": "1"}
    environment = os.environ | variables | {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    done = subprocess.run([engines / "bin/python", "-P", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-3000:]


def train(trainer, target, recorded, run):
    run_in_engines("real_trainers.py", trainer, target, recorded, run)
    return run
