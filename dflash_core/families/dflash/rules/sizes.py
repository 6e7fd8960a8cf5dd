"""The config's sizes against the weights' shapes."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.dflash.fields import ARCHITECTURES, DFLASH2_SIZES
from dflash_core.families.dflash.guesses import published_releases
from dflash_core.families.engines import (
    AUTHORS,
    LLAMACPP,
    PYTORCH_ENGINES,
    PYTORCH_SERVERS,
    REVIEWED_ENGINES,
    SERVER_ENGINES,
    SGLANG,
    VLLM,
)
from dflash_core.families.kind import Kind
from dflash_core.families.rules.sizes import HEADS, copies_target_heads, heads_text
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value
from dflash_core.limits import MAX_BLOCK_SIZE


@rule(knows=REVIEWED_ENGINES)
def heads_copied_before_training(given: RuleInput) -> Iterator[Finding]:
    """Only weights can make this an error: some published drafters do share their target's heads."""
    if given.proof is not None or given.releases or not copies_target_heads(given):
        return
    stated = [given.config[name] for name in HEADS]
    message = f"The heads, {heads_text(stated)}, are the target's, and look copied from its config."
    fix = None
    for release in published_releases():
        heads = {name: release.drafter[name] for name in HEADS}
        if release.is_for(given.target) and list(heads.values()) != stated:
            message, fix = f"{message} {release.name} has {heads_text(list(heads.values()))}.", heads
            break
    consequence = "A drafter trained from scratch works with them, but existing weights with other heads do not load."
    yield Finding(WARNING, "num_attention_heads", message, consequence, fix=fix)


@rule(knows=PYTORCH_ENGINES)
def architecture(given: RuleInput) -> Iterator[Finding]:
    kind, stated = given.drafter.kind, given.config["architectures"] or []
    if "architectures" in given.config.unreadable:
        return
    fitting = ARCHITECTURES[kind]
    if not stated or stated[0] not in fitting:
        fix = {"architectures": [fitting[0]]}
        message = f"This is a {kind.label}, but architectures is {format_value(stated or None)}."
        if kind is Kind.DFLASH2 or (stated and stated[0] in ARCHITECTURES[Kind.DFLASH2]):
            consequence = "vLLM refuses it; the others run the wrong model, and accept fewer drafts."
            yield Finding(ERROR, "architectures", message, consequence, fix=fix, refused_by=(VLLM,))
        else:
            consequence = "The servers choose the model class by this name, and know no such drafter."
            yield Finding(
                WARNING,
                "architectures",
                message,
                consequence,
                fix=fix,
                engines=PYTORCH_SERVERS,
                refused_by=PYTORCH_SERVERS,
            )


@rule(knows=PYTORCH_ENGINES)
def model_type(given: RuleInput) -> Iterator[Finding]:
    name, fix = given.config["model_type"], {"model_type": "qwen3"}
    if given.lacks("model_type"):
        consequence = "transformers picks the config's class by it, and every engine reads the file through that."
        yield Finding(
            ERROR, "model_type", "The config has no model_type.", consequence, fix=fix, refused_by=PYTORCH_ENGINES
        )
    elif name not in (None, "qwen3"):
        is_muses = name == "muse_glimmer_assistant"  # Both servers bring a class for that.
        unknown_to = (AUTHORS,) if is_muses else PYTORCH_ENGINES
        message = f"model_type is {format_value(name)}, and these rules know only the class and the defaults of qwen3."
        consequence = "An engine may not know that type, or may read other keys."
        gist = f"model_type {format_value(name)}"
        yield Finding(WARNING, "model_type", message, consequence, engines=unknown_to, gist=gist, unknown_to=unknown_to)


@rule(knows=REVIEWED_ENGINES)
def dflash2_keys(given: RuleInput) -> Iterator[Finding]:
    if given.drafter.kind is Kind.DFLASH2:
        for name in ("selector_top_k", *(DFLASH2_SIZES if given.proof is None else ())):
            if given.lacks(name):
                fix = given.likeliest_fix(name) if name in given.guesses else None
                yield Finding(
                    ERROR, name, f"A DFlash2 config needs {name}.", NO_LOAD, fix=fix, refused_by=REVIEWED_ENGINES
                )


@rule(knows=PYTORCH_ENGINES)
def declared_parts_exist(given: RuleInput) -> Iterator[Finding]:
    if given.proof is None:
        return
    if given.config["attention_sink_bias"] and "attention_sink_bias" not in given.proof.values:
        message = "The config declares attention sinks, but the weights have none."
        consequence = "The servers run with sinks that were never loaded."
        yield Finding(ERROR, "attention_sink_bias", message, consequence, fix={"attention_sink_bias": False})
    if given.config["selector_rank"] and given.drafter.kind is Kind.DFLASH:
        fix = dict.fromkeys((*DFLASH2_SIZES, "selector_top_k"))
        message = "The config has DFlash2's keys, but the weights have no convolution or selector."
        yield Finding(ERROR, "selector_rank", message, "An engine that obeys them runs untrained weights.", fix=fix)


@rule(knows=REVIEWED_ENGINES, understands=MODELLED, unseen_by=SERVER_ENGINES)
def block_has_drafts(given: RuleInput) -> Iterator[Finding]:
    if given.config["block_size"] < 2:
        message = "A block of 1 holds only its anchor."
        yield Finding(ERROR, "block_size", message, "Nothing is ever drafted.", fix=given.likeliest_fix("block_size"))
    elif given.config["block_size"] > MAX_BLOCK_SIZE:
        message = f"A block of {given.config['block_size']:,} is beyond the limit of {MAX_BLOCK_SIZE}."
        consequence = "Each step drafts and verifies the whole block, which takes memory and gains nothing."
        yield Finding(ERROR, "block_size", message, consequence, fix=given.likeliest_fix("block_size"))
    elif given.config["block_size"] in (7, 9, 15) and not given.releases and not given.config["sample_from_anchor"]:
        size = given.config["block_size"]
        message = f"A block of {size} gives {size - 1} drafts. Was {size} meant as the number of drafts?"
        yield Finding(NOTE, "block_size", message, "One draft fewer a step than trained.", fix={"block_size": size + 1})
    elif given.lacks("block_size"):
        message = "The config leaves out block_size, so 16 is assumed."
        consequence = "A drafter trained on another size drafts worse."
        fix = given.likeliest_fix("block_size")
        yield Finding(WARNING, "block_size", message, consequence, fix=fix, engines=(AUTHORS, SGLANG, LLAMACPP))
