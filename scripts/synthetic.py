"""Models and traces of any size with random weights. They show time and memory; their acceptance means nothing."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from dflash_core.decode.drafters.dflash import Drafter
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.replay.trace_file import TracedPrompt

PROMPT_TOKENS, ANSWER_TOKENS = 72, 128


def random_weights(spec: DrafterSpec, like: Tensor) -> dict[str, Tensor]:
    with torch.device("meta"):
        shapes = {name: weight.shape for name, weight in Drafter(spec).state_dict().items()}
    return {name: like.new_empty(shape).normal_(float("norm" in name), 0.02) for name, shape in shapes.items()}


def random_trace(folder: Path, prompts: int, layers: int, embedding: Tensor) -> list[TracedPrompt]:
    length, sequences = PROMPT_TOKENS + ANSWER_TOKENS, []
    for index in range(prompts):
        path = folder / f"{index}.safetensors"
        save_file(
            {f"layer.{i}": embedding.new_empty(length, embedding.shape[1]).normal_().cpu() for i in range(layers)}, path
        )
        tokens = torch.randint(len(embedding), (length,), device=embedding.device)
        sequences.append(TracedPrompt(index, path, embedding.device, tokens, PROMPT_TOKENS, frozenset(range(layers))))
    return sequences
