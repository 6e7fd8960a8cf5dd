"""Prompts to adapt to, and a trainer on made-up states."""

import json
import os
import random
import string
from types import SimpleNamespace
from unittest.mock import patch

import torch
from safetensors.torch import save_file

from dflash_core import api
from dflash_core.adapting.teacher import teacher_of
from dflash_core.adapting.trainer import Trainer
from dflash_core.checkpoint.files import no_progress
from dflash_core.config.config import config_of_document
from dflash_core.decode.load_drafter import read_weights
from dflash_core.decode.unpack import read_borrowed
from dflash_core.pair.generate import generate_config
from dflash_core.replay.trace_file import TracedPrompt
from tests.support.ggufs import VOCABULARY, save_byte_tokenizer, tiny_drafter
from tests.support.tiny import tiny_model
from tests.support.trainers import SERVABLE

MARK = "zanzibar"


def learnable_target(folder):
    """Each of its tokens mostly follows from the one before. A random drafter gets none right."""
    model = tiny_model("qwen3", **SERVABLE, vocab_size=VOCABULARY)
    model.model.norm.weight.data *= 32  # A loss that distils learns no token from probabilities that are all alike.
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def stated(folder):
    """Its config as a trainer writes one, with no guess in it."""
    path = folder / "config.json"
    path.write_text(json.dumps(config_of_document(json.loads(path.read_text())).settings))
    return folder


def texts(count, seed=0):
    chance = random.Random(seed)
    return [
        " ".join([MARK, *("".join(chance.choices(string.ascii_lowercase, k=4)) for _ in range(3))])
        for _ in range(count)
    ]


def prompts_file(path, count=40, seed=0):
    path.write_text("\n".join(texts(count, seed)))
    return path


def trained_pair(folder):
    """A tiny drafter before and after it has learnt its target's answers."""
    target = learnable_target(folder / "target")
    untrained = stated(tiny_drafter(folder / "untrained", target))
    with patch.dict(os.environ, DFLASH_LENS_HOME=str(folder / "home")):
        pair = api.open_pair(str(untrained), str(target))
        api.adapt(pair, prompts=texts(80), max_new_tokens=16, steps=120, output=folder / "trained")
    return SimpleNamespace(target=target, untrained=untrained, trained=folder / "trained")


def traced(path, tokens, outputs, prompt_length):
    """`outputs` is [tokens, layers, hidden]."""
    save_file({f"layer.{i}": each.contiguous() for i, each in enumerate(outputs.unbind(1))}, path)
    return TracedPrompt(0, path, tokens.device, tokens, prompt_length, frozenset(range(outputs.shape[1])))


def trainer_for(pair, sequences, dtype=torch.float32):
    borrowed = read_borrowed(pair.target, torch.float32, no_progress)
    embedding, head = borrowed["embedding"], borrowed.get("head", borrowed["embedding"])
    weights = read_weights(pair.drafter, embedding, no_progress)
    return Trainer(generate_config(pair), weights, embedding, head, teacher_of(pair.target, head, sequences), dtype)
