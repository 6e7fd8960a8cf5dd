"""The review's rules, a module for each topic. Importing a module registers its rules."""

from dflash_core.families.dflash.rules import keys, layers, mask_token, masks, releases, rope, sizes, target, tensors

__all__ = ["keys", "layers", "mask_token", "masks", "releases", "rope", "sizes", "target", "tensors"]
