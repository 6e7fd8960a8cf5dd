"""What llama.cpp's converter makes of a DFlash config.json."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.dflash.fields import D
from dflash_core.families.dflash.gguf_layout import BLOCK_SIZE, WINDOW, causal_layers
from dflash_core.families.engines import REVIEWED_ENGINES
from dflash_core.families.rules.llamacpp import ONLY
from dflash_core.finding import NOTE, Finding
from dflash_core.parsing.dotted import find

CONVERTERS_BLOCK_SIZE = 16
OUR_EXPORT = "An export to GGUF from here has it right."


@rule(knows=REVIEWED_ENGINES)
def the_converter_finds_it(given: RuleInput) -> Iterator[Finding]:
    """What convert_hf_to_gguf.py loses of a config."""
    if given.is_gguf or given.is_speculators:
        return
    config, places = given.config, given.config.places
    if D + "mask_token_id" not in places.get("mask_token_id", [D + "mask_token_id"]):
        message = "llama.cpp's converter reads mask_token_id only in dflash_config, and without it the server fails."
        fix = {"mask_token_id": config["mask_token_id"]}
        yield Finding(NOTE, "mask_token_id", message, OUR_EXPORT, fix=fix, engines=ONLY, warning_for=ONLY)
    is_implied = "layer_types" in config.values and "layer_types" not in places
    if config["sliding_window"] and is_implied and not find(config.document, D + "use_swa"):
        message = "llama.cpp's converter drops the window unless layer_types lists the sliding layers."
        fix = {name: config[name] for name in ("layer_types", "sliding_window")}
        yield Finding(NOTE, "sliding_window", message, OUR_EXPORT, fix=fix, engines=ONLY, warning_for=ONLY)
    if all(causal_layers(config)) and config["is_causal"] is None:
        message = "These sliding layers are causal by default, but llama.cpp makes them so only if is_causal is stated."
        yield Finding(NOTE, "is_causal", message, OUR_EXPORT, fix={"is_causal": True}, engines=ONLY, warning_for=ONLY)


@rule(knows=REVIEWED_ENGINES)
def converters_defaults(given: RuleInput) -> Iterator[Finding]:
    """These look just like values that were meant, so without the config that it came from they are only noted."""
    checkpoint = given.drafter.checkpoint
    if not given.is_gguf or given.drafter.family.gguf.recorded_config(checkpoint):
        return
    is_default = checkpoint.gguf_value(BLOCK_SIZE) == given.config["block_size"] == CONVERTERS_BLOCK_SIZE
    if is_default and not given.is_published("block_size"):
        message = (
            f"The block size is {CONVERTERS_BLOCK_SIZE}, which is also what the converter writes if it finds none."
        )
        yield Finding(NOTE, "block_size", message, "A drafter trained on another size drafts worse.")
    if not (checkpoint.gguf_value(WINDOW) or given.config["sliding_window"] or given.is_published("sliding_window")):
        message = "The file has no window. The converter drops one in silence unless three keys are set."
        yield Finding(NOTE, "sliding_window", message, "Calibration shows whether the drafter was trained with one.")
