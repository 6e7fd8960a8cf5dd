"""The review's rules, a module for each topic. Importing a module registers its rules."""

from importlib import import_module

for _module in ("gguf_file", "keys", "layers", "llamacpp", "rope", "sizes", "target", "tensors"):
    import_module(f"dflash_core.families.common.rules.{_module}")
for _module in ("keys", "layers", "llamacpp", "mask_token", "masks", "releases", "sizes", "target", "tensors"):
    import_module(f"dflash_core.families.dflash.rules.{_module}")
