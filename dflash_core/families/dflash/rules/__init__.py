"""The review's rules, a module for each topic. Importing a module registers its rules."""

from dflash_core.families.dflash.rules import (
    gguf_file,
    keys,
    layers,
    llamacpp,
    mask_token,
    masks,
    releases,
    rope,
    sizes,
    target,
    tensors,
)

__all__ = [
    "gguf_file",
    "keys",
    "layers",
    "llamacpp",
    "mask_token",
    "masks",
    "releases",
    "rope",
    "sizes",
    "target",
    "tensors",
]
