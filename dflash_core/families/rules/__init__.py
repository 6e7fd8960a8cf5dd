"""The review's rules that hold for every family, a module for each topic."""

from dflash_core.families.base.rule_input import rules_in
from dflash_core.families.rules import classes, gguf_file, keys, layers, llamacpp, rope, sizes, target, tensors

COMMON_RULES = rules_in(classes, gguf_file, keys, layers, llamacpp, rope, sizes, target, tensors)
