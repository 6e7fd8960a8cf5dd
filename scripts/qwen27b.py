"""Qwen3.6-27B and its drafter at their real sizes, without their weights."""

from typing import Any

import torch
import transformers
from torch import Tensor

from dflash_core.api import generate_config, open_pair
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import Tree, best_tree, chain
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET

PAIR = open_pair(SHAPES_DRAFTER, SHAPES_TARGET)
CONFIG = generate_config(PAIR)
TEXT_CONFIG: dict[str, Any] = PAIR.target.text_config["text_config"]
DRAFTS, TREE_BUDGET = 15, 64


def random_target(config: Any, device: str, dtype: torch.dtype = torch.bfloat16) -> TargetModel:
    torch.manual_seed(0)
    with torch.device(device):
        target = TargetModel(transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False))
    target.input_device = target.device  # On the meta device it would be taken for an offloaded one.
    return target


def real_sized_target(device: str) -> TargetModel:
    return random_target(transformers.Qwen3_5TextConfig(**TEXT_CONFIG), device)


def steps_to_compare(device: torch.device) -> dict[str, tuple[Tree, list[int]]]:
    """What a plain step, a chain and a tree score, and the path that each keeps: its longest, which costs most."""
    tokens = torch.arange(DRAFTS + 1)
    scores = torch.randn(DRAFTS, TREE_BUDGET, generator=torch.Generator().manual_seed(0))
    tree = best_tree(tokens[:1], (6 * scores).log_softmax(-1), None, TREE_BUDGET)
    deepest = tree.ancestry[tree.depths.argmax()].nonzero()[:, 0].tolist()
    parts: list[Tensor] = [part.to(device) for part in (tree.tokens, tree.parents, tree.depths, tree.ancestry)]
    tokens = tokens.to(device)
    return {
        "plain": (chain(tokens[:1], tokens[:0]), [0]),
        "chain": (chain(tokens[:1], tokens[1:]), list(range(DRAFTS))),
        "tree": (Tree(parts[0], parts[1], parts[2], parts[3]), deepest),
    }
