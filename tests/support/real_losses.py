"""Runs in the trainers' interpreter: each family's loss and gradients, by SpecForge's or speculators' own code.

The one argument is a folder with `given`, `target`, and an export for each family. The results go to `found`.
"""

import os
import sys

import torch
from safetensors.torch import load_file, save_file
from specforge.algorithms.common.dflash_family_model import OnlineDFlashModel, OnlineDSparkModel
from specforge.modeling.draft.dflash import DFlashDraftModel
from specforge.modeling.draft.dspark import DSparkDraftModel
from speculators.losses import resolve_loss_config
from speculators.models.eagle3 import Eagle3DraftModel
from transformers import AutoModelForCausalLM, Qwen3Config

os.chdir(sys.argv[1])
given, target = load_file("given"), AutoModelForCausalLM.from_pretrained("target").requires_grad_(False)
tokens, outputs = given["tokens"][None], given["outputs"][None]
is_answer = (torch.arange(tokens.shape[1]) >= given["prompt_length"])[None]


def by_specforge(name, network, wrapper, *teacher):
    config = Qwen3Config.from_pretrained(name, attn_implementation="sdpa")
    heads = ("markov_rank", "markov_head_type", "enable_confidence_head", "confidence_head_with_markov")
    config.dflash_config |= {key: getattr(config, key) for key in heads if hasattr(config, key)}
    config.dflash_config |= {"projector_type": "dspark"} if teacher else {}
    config.block_size, own = config.dflash_config["block_size"], config.dflash_config
    (drafter := network(config)).load_state_dict(load_file(f"{name}/model.safetensors"))
    borrowed = (target.lm_head, target.model.embed_tokens, own["mask_token_id"], config.block_size)
    trainer = wrapper(drafter, *borrowed, attention_backend="sdpa", loss_decay_gamma=4)
    return drafter, trainer(tokens, outputs[:, :, own["target_layer_ids"]].flatten(2), is_answer.float(), *teacher)[0]


def by_speculators(name):
    config = Eagle3DraftModel.config_class.from_pretrained(name)
    config.transformer_layer_config._attn_implementation = "sdpa"
    drafter = Eagle3DraftModel.from_pretrained(name, config=config, dtype=torch.float32)
    drafter._load_verifier_weights(overwrite_embed_tokens=True)
    drafter.lm_head.requires_grad_(True)  # EAGLE-3's authors and SpecForge train it, and speculators does not.
    is_followed = is_answer[:, 1:].clone()
    is_followed[:, -1] = False
    _, loss, _ = drafter(
        outputs[:, :-1, :3].flatten(2),
        tokens[:, 1:],
        tokens[:, 1:] * 0,
        loss_mask=is_followed,
        verifier_last_hidden_states=outputs[:, 1:, -1],
        ttt_steps=7,
        ttt_step_loss_decay=0.8,
        loss_config=resolve_loss_config("kl_div", "eager"),
    )
    return drafter, loss


found = {}
for name, (drafter, loss) in {
    "dflash": by_specforge("dflash", DFlashDraftModel, OnlineDFlashModel),
    "dspark": by_specforge("dspark", DSparkDraftModel, OnlineDSparkModel, target.model.norm(outputs[:, :, -1])),
    "eagle3": by_speculators("eagle3"),
}.items():
    loss.backward()
    found[f"{name}/loss"] = loss.detach()
    found |= {f"{name}/{key}": each.grad for key, each in drafter.named_parameters() if each.grad is not None}
save_file(found, "found")
