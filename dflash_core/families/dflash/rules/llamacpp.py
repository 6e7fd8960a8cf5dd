"""What llama.cpp makes of a drafter in either format, and what its converter makes of a config.json."""

from collections.abc import Iterator

from dflash_core.errors import InputError
from dflash_core.families.dflash.fields import D
from dflash_core.families.dflash.gguf_limits import lost_in_gguf
from dflash_core.families.dflash.gguf_metadata import causal_layers, to_metadata
from dflash_core.families.dflash.rule_input import RuleInput, rule
from dflash_core.families.engine_names import FOUR_ENGINES, LLAMACPP, PYTORCH_ENGINES
from dflash_core.finding import NO_LOAD, NOTE, SILENT, Finding
from dflash_core.formatting import format_value

ONLY = (LLAMACPP,)
CONVERTERS_BLOCK_SIZE = 16
OUR_EXPORT = "An export to GGUF from here has it right."
TAPPED_TARGETS = ("llama", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text")
"""llama.cpp gives a drafter the layers' outputs only for some architectures. Those of both lists were run."""
UNTAPPED_TARGETS = ("qwen2",)


@rule(knows=FOUR_ENGINES)
def formats_that_engines_read(given: RuleInput) -> Iterator[Finding]:
    if given.is_gguf:
        message, consequence = "The drafter is a GGUF.", "Export it as safetensors for these engines."
        yield Finding(
            NOTE,
            "format",
            message,
            consequence,
            engines=PYTORCH_ENGINES,
            refused_by=PYTORCH_ENGINES,
            gist="a GGUF drafter",
            mended_by_export=True,
        )
    else:
        message = "llama.cpp loads only GGUF, so its verdict is for this drafter once it is converted."
        yield Finding(NOTE, "format", message, "Export it as GGUF, or use llama.cpp's converter.", engines=ONLY)
    if given.target.checkpoint.is_gguf:
        message, consequence = "The target is a GGUF.", "These engines are reviewed with safetensors targets only."
        yield Finding(
            NOTE,
            "format",
            message,
            consequence,
            engines=PYTORCH_ENGINES,
            unknown_to=PYTORCH_ENGINES,
            gist="a GGUF target",
        )


@rule(knows=FOUR_ENGINES)
def target_can_be_tapped(given: RuleInput) -> Iterator[Finding]:
    if (kind := given.target.model_type) in UNTAPPED_TARGETS:
        message, gist = f"llama.cpp cannot give a drafter the layers of a {kind} target.", f"a {kind} target"
        yield Finding(NOTE, "model_type", message, "Its server fails.", engines=ONLY, refused_by=ONLY, gist=gist)
    elif kind not in TAPPED_TARGETS:
        message = f"Whether llama.cpp can give a drafter the layers of a {format_value(kind)} target is not known here."
        consequence = "If it cannot, its server fails."
        gist = f"a {kind or 'nameless'} target"
        yield Finding(NOTE, "model_type", message, consequence, engines=ONLY, unknown_to=ONLY, gist=gist)


@rule(knows=FOUR_ENGINES)
def gguf_can_express_it(given: RuleInput) -> Iterator[Finding]:
    for loss in lost_in_gguf(given.drafter, given.config):
        if loss.is_fatal:
            yield Finding(NOTE, loss.field, loss.message, "No GGUF is made of it.", engines=ONLY, refused_by=ONLY)
        else:
            yield Finding(NOTE, loss.field, loss.message, SILENT, engines=ONLY, warning_for=ONLY)
    try:
        to_metadata(given.config)
    except InputError as error:
        yield Finding(NOTE, "format", str(error), "No GGUF is made of it.", engines=ONLY, refused_by=ONLY)
    if (top_k := given.config["selector_top_k"]) and given.config["hidden_size"] < top_k * (top_k + 1):
        message = f"llama.cpp needs a hidden size of {top_k * (top_k + 1)} for a selector_top_k of {top_k}."
        yield Finding(NOTE, "selector_top_k", message, NO_LOAD, engines=ONLY, refused_by=ONLY)


@rule(knows=FOUR_ENGINES)
def the_converter_finds_it(given: RuleInput) -> Iterator[Finding]:
    """convert_hf_to_gguf.py looks for each key in one place."""
    if given.is_gguf or given.is_speculators:
        return
    config, places = given.config, given.config.places
    missed = {}
    if "block_size" not in places.get("block_size", ["block_size"]) and config["block_size"] != CONVERTERS_BLOCK_SIZE:
        missed["block_size"] = f"at the top level, and writes {CONVERTERS_BLOCK_SIZE} without it"
    if D + "mask_token_id" not in places.get("mask_token_id", [D + "mask_token_id"]):
        missed["mask_token_id"] = "in dflash_config, and without it the server fails"
    if D + "target_layer_ids" not in places.get("target_layer_ids", [D + "target_layer_ids"]):
        missed["target_layer_ids"] = "in dflash_config, and without it the file does not load"
    for name, where in missed.items():
        message = f"llama.cpp's converter reads {name} only {where}."
        yield Finding(NOTE, name, message, OUR_EXPORT, fix={name: config[name]}, engines=ONLY, warning_for=ONLY)
    if config["sliding_window"] and "layer_types" in config.values and "layer_types" not in places:
        message = "llama.cpp's converter drops the window unless layer_types lists the sliding layers."
        fix = {name: config[name] for name in ("layer_types", "sliding_window")}
        yield Finding(NOTE, "sliding_window", message, OUR_EXPORT, fix=fix, engines=ONLY, warning_for=ONLY)
    if all(causal_layers(config)) and config["is_causal"] is None:
        message = "These sliding layers are causal by default, but llama.cpp makes them so only if is_causal is stated."
        yield Finding(NOTE, "is_causal", message, OUR_EXPORT, fix={"is_causal": True}, engines=ONLY, warning_for=ONLY)
