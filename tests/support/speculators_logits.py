"""Run by the interpreter that has speculators: its draft logits for each drafter's folder.

The arguments are a safetensors file of inputs, one for the results, and the folders. A target's folder stands for its
MTP head.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from speculators import SpeculatorModel
from speculators.models.dspark import core as dspark
from speculators.models.mtp import MTPDraftModel
from transformers import AutoConfig, AutoModelForCausalLM

given = load_file(sys.argv[1])
tokens, taps, anchor, drafts = given["tokens"][None], given["taps"][None], int(given["anchor"]), int(given["drafts"])


def of_dspark(model):
    """Its forward pass gives the logits and the confidence only to its metrics."""
    dspark.compute_metrics = lambda logits, _targets, confidence, *_, **__: (logits, confidence)
    mask = (torch.arange(tokens.shape[1]) == anchor)[None].float()
    hidden = taps[..., : model.fc.in_features]
    _, logits, confidence = model(hidden, tokens, mask, taps[..., : model.hidden_size], tokens * 0, max_anchors=1)
    first = int(not model.config.sample_from_anchor)
    rated = {} if confidence is None else {"confidence": confidence[0, first:][:drafts].sigmoid()}
    return {"logits": logits[0, first:][:drafts]} | rated


def of_eagle3(model):
    """Where a file has no embedding, the servers take the target's, and from_pretrained leaves a random one."""
    model._load_verifier_weights(overwrite_embed_tokens=True)
    steps = []
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: steps.append(logits[0, anchor - 1]))
    model(taps[:, :-1], tokens[:, 1:], tokens[:, 1:] * 0, ttt_steps=drafts)
    return {"logits": torch.stack(steps)}


def of_mtp(folder):
    """Its forward pass is a teacher's, so each draft is a call of its own, with the head's last state added."""
    config = AutoConfig.from_pretrained(folder)
    model = MTPDraftModel.from_training_args(config, num_speculative_steps=1, verifier_name_or_path=folder).float()
    hidden = AutoModelForCausalLM.from_pretrained(folder).model(tokens[:, :anchor]).last_hidden_state
    states, steps = [], []
    model.mtp_layers[0].register_forward_hook(lambda _module, _inputs, state: states.append(state[:, -1:]))
    for _ in range(drafts):
        steps.append(model(tokens[:, : hidden.shape[1] + 2], hidden)[0][0][0, -1])
        hidden = torch.cat([hidden, states[-1]], dim=1)
    return {"logits": torch.stack(steps)}


def of_folder(folder):
    if Path(folder, "tokenizer.json").exists():
        return of_mtp(folder)
    model = SpeculatorModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    return {"dspark": of_dspark, "eagle3": of_eagle3}[model.config.speculators_model_type](model)


with torch.no_grad():
    found = {f"{folder}.{name}": each.clone() for folder in sys.argv[3:] for name, each in of_folder(folder).items()}
save_file(found, sys.argv[2])
