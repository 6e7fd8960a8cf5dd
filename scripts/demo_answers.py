"""The demo target's greedy answers, with the outputs of the layers that its drafters read."""

from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoTokenizer, Cache

from dflash_core.decode.buffers import PreallocatedLayer
from dflash_core.pair.examples import DEMO_TARGET

RECORDED_LAYERS = (6, 15, 22, 28)
ANSWER_TOKENS = 128
GENERATION_BATCH = 96


class Answer(NamedTuple):
    tokens: Tensor  # [prompt + answer]
    taps: Tensor  # [prompt + answer - 1, recorded layers * hidden]
    prompt_length: Tensor

    def outputs(self, layers: tuple[int, ...]) -> Tensor:
        recorded = self.taps.chunk(len(RECORDED_LAYERS), dim=-1)
        return torch.cat([recorded[RECORDED_LAYERS.index(layer)] for layer in layers], dim=-1).float()


@torch.no_grad()
def answer_batch(target: Any, prompts: Tensor) -> list[Answer]:
    """Greedy answers to prompts of one length, with the tapped layers' outputs."""
    outputs: list[list[Tensor]] = [[] for _ in RECORDED_LAYERS]
    hooks = [
        target.model.layers[i].register_forward_hook(lambda _m, _i, out, kept=kept: kept.append(out.bfloat16()))
        for i, kept in zip(RECORDED_LAYERS, outputs, strict=True)
    ]
    cache = Cache([PreallocatedLayer(prompts.shape[1] + ANSWER_TOKENS) for _ in target.model.layers])
    columns = [prompts]
    for _ in range(ANSWER_TOKENS):
        columns.append(target(columns[-1], cache=cache, logits_to_keep=1).logits.argmax(-1))
    tokens = torch.cat(columns, dim=1)
    for hook in hooks:
        hook.remove()
    taps = torch.cat([torch.cat(kept, dim=1) for kept in outputs], dim=-1)
    start, answers = prompts.shape[1], []
    for row, row_taps in zip(tokens, taps, strict=True):
        stops = (row[start:] == target.config.eos_token_id).nonzero()
        end = start + int(stops[0]) + 1 if len(stops) else len(row)
        answers.append(Answer(row[:end].clone(), row_taps[: end - 1].clone(), torch.tensor(start)))
    return answers


def record_answers(target: Any, prompts: list[str]) -> list[Answer]:
    tokenizer = AutoTokenizer.from_pretrained(DEMO_TARGET)
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    encoded: Any = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    answers: list[Answer] = []
    for _, same_length in groupby(sorted(encoded, key=len), key=len):
        for batch in torch.tensor(list(same_length)).split(GENERATION_BATCH):
            answers += answer_batch(target, batch)
            print(f"answered {len(answers)}/{len(prompts)}", flush=True)
    return answers


def cached_answers(target: Any, prompts: list[str], cache: Path | None) -> list[Answer]:
    if cache and cache.exists():
        stored = load_file(cache)
        return [Answer(*(stored[f"{i}.{name}"] for name in Answer._fields)) for i in range(len(prompts))]
    answers = record_answers(target, prompts)
    if cache:
        save_file({f"{i}.{name}": t for i, a in enumerate(answers) for name, t in a._asdict().items()}, cache)
    return answers
