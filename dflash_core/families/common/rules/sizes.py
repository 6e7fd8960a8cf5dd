"""The config's sizes against the weights' shapes."""

from collections.abc import Iterator

from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.engine_names import FOUR_ENGINES, PYTORCH_ENGINES
from dflash_core.finding import ERROR, NO_LOAD, WARNING, Finding
from dflash_core.formatting import format_value

HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")
ACTIVATIONS = ("silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "relu2")


def copies_target_heads(given: RuleInput) -> bool:
    return [given.config[name] for name in HEADS] == [
        given.target.num_attention_heads,
        given.target.num_key_value_heads,
        given.target.head_dim,
    ]


def heads_text(values: list[int]) -> str:
    return "/".join(map(str, values))


@rule(knows=FOUR_ENGINES)
def sizes_match_shapes(given: RuleInput) -> Iterator[Finding]:
    if given.proof is None:
        return
    for name, proven in given.proof.values.items():
        stated = given.config["vocab_size"] if name == "draft_vocab_size" and given.lacks(name) else given.config[name]
        is_reported = name in (*given.config.unreadable, *given.config.nulls)
        if is_reported or given.config.fields[name].may_differ or stated == proven:
            continue
        says = (
            "leaves it out" + (f", which means {format_value(stated)}" if stated else "")
            if given.lacks(name)
            else f"says {format_value(stated)}"
        )
        message = f"The weights give {format_value(proven)} ({given.proof.evidence[name]}), but the config {says}."
        fix = {name: proven}
        if name in HEADS and copies_target_heads(given):
            message += f" Its heads, {heads_text([given.config[n] for n in HEADS])}, are copied from the target."
            fix = {n: given.proof.values[n] for n in HEADS if n in given.proof.values}
        if isinstance(proven, bool):
            yield Finding(ERROR, name, message, "That part is dropped, or left untrained, without an error.", fix=fix)
        else:
            yield Finding(ERROR, name, message, NO_LOAD, fix=fix, refused_by=FOUR_ENGINES)


@rule(knows=FOUR_ENGINES)
def sizes_are_stated(given: RuleInput) -> Iterator[Finding]:
    """For a config without weights. With weights, `sizes_match_shapes` reports a missing size."""
    for name in SIZES if given.proof is None else ():
        if given.lacks(name):
            message = f"The config leaves out {name}, so engines assume {given.config[name]}."
            yield Finding(WARNING, name, message, "Weights of any other size do not load.")


@rule(knows=FOUR_ENGINES)
def heads_divide(given: RuleInput) -> Iterator[Finding]:
    heads, kv_heads = given.config["num_attention_heads"], given.config["num_key_value_heads"]
    if heads % kv_heads and given.proof is None:
        message = f"{heads} query heads cannot be shared evenly among {kv_heads} KV heads."
        yield Finding(ERROR, "num_key_value_heads", message, NO_LOAD, refused_by=FOUR_ENGINES)


@rule(knows=PYTORCH_ENGINES)
def activation_is_known(given: RuleInput) -> Iterator[Finding]:
    if (name := given.config["hidden_act"]) != "silu":
        known = name in ACTIVATIONS
        message = f"hidden_act is {format_value(name)}; " + (
            "drafters use silu." if known else "no such activation is known."
        )
        consequence = "Only right if it was trained so." if known else NO_LOAD
        severity, refusing = (WARNING, ()) if known else (ERROR, PYTORCH_ENGINES)
        yield Finding(severity, "hidden_act", message, consequence, fix={"hidden_act": "silu"}, refused_by=refusing)


def unmodelled_architecture(name: str) -> Finding:
    message = f"DFlash Lens does not model {format_value(name)}, so its architecture is left as it is."
    consequence = "Whether an engine knows it, and what else it needs, is not reviewed here."
    gist = f"{format_value(name)} is not modelled"
    return Finding(WARNING, "architectures", message, consequence, gist=gist, unknown_to=FOUR_ENGINES)
