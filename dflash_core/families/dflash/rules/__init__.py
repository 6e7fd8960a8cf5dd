"""DFlash's own rules, a module for each topic."""

from dflash_core.families.base.rule_input import rules_in
from dflash_core.families.dflash.rules import (
    embedding,
    keys,
    layers,
    llamacpp,
    mask_token,
    masks,
    sizes,
    target,
    tensors,
)

DFLASH_RULES = rules_in(embedding, keys, layers, llamacpp, mask_token, masks, sizes, target, tensors)
