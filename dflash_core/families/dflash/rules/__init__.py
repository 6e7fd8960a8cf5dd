"""DFlash's own rules, a module for each topic."""

from dflash_core.families.common.rule_input import rules_in
from dflash_core.families.dflash.rules import (
    keys,
    layers,
    llamacpp,
    mask_token,
    masks,
    releases,
    sizes,
    target,
    tensors,
    theta,
)

DFLASH_RULES = rules_in(keys, layers, llamacpp, mask_token, masks, releases, sizes, target, tensors, theta)
