"""Tensor names as trainers save them, and the plain names that engines expect."""

import re

# torch.compile, DDP, FSDP and activation checkpointing wrap a module at any depth, and a trainer may hold the drafter
# under a name of its own. Only SGLang strips one of these, a leading `model.`.
_WRAPPER = r"_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module"
WRAPPERS = re.compile(rf"^(?:(?:{_WRAPPER}|model|draft_model)\.)+|(?<=\.)(?:(?:{_WRAPPER})\.)+")
# Both servers read these as the plain names.
ALIASES = {"encoder.fc.": "fc.", "encoder.output_norm_enc.": "hidden_norm."}
# TorchSpec's three and then ModelOpt's, which no engine reads.
TRAINERS_NAMES = {
    "context_proj.": "fc.",
    "context_norm.": "hidden_norm.",
    "final_norm.": "norm.",
    **{f"{name}.": f"markov_head.{name}." for name in ("markov_w1", "markov_w2", "gate_proj", "joint_proj")},
    "confidence_proj.": "confidence_head.proj.",
    "eagle_lm_head.": "lm_head.",
}


def unwrapped(name: str) -> str:
    return WRAPPERS.sub("", name)


def plain_name(name: str) -> str:
    name, others = unwrapped(name), ALIASES | TRAINERS_NAMES
    return next((plain + name.removeprefix(other) for other, plain in others.items() if name.startswith(other)), name)
