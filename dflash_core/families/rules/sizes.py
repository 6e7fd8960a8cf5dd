"""The config's sizes against the weights' shapes."""

from collections.abc import Iterator

from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.engines import AUTHORS, PYTORCH_ENGINES, PYTORCH_SERVERS, REVIEWED_ENGINES, SGLANG, VLLM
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


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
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
        if name == "model_type" and given.is_speculators and given.lacks(name):
            continue
        if name == "vocab_size" and given.proof.evidence[name].startswith("t2d"):  # No server reads that tensor.
            yield Finding(ERROR, name, message, "One of the two is wrong.", fix=fix, unknown_to=PYTORCH_SERVERS)
        elif name == "confidence_head_with_markov":
            yield Finding(ERROR, name, message, NO_LOAD, fix=fix, unknown_to=(SGLANG,))
        elif isinstance(proven, bool):
            yield Finding(ERROR, name, message, "That part is dropped, or left untrained, without an error.", fix=fix)
        else:
            yield Finding(ERROR, name, message, NO_LOAD, fix=fix, refused_by=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES)
def sizes_are_stated(given: RuleInput) -> Iterator[Finding]:
    """For a config without weights. With weights, `sizes_match_shapes` reports a missing size."""
    for name in SIZES if given.proof is None else ():
        if given.lacks(name):
            message = f"The config leaves out {name}, so engines assume {given.config[name]}."
            yield Finding(WARNING, name, message, "Weights of any other size do not load.")


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def heads_divide(given: RuleInput) -> Iterator[Finding]:
    heads, kv_heads = given.config["num_attention_heads"], given.config["num_key_value_heads"]
    if heads % kv_heads and given.proof is None:
        message = f"{heads} query heads cannot be shared evenly among {kv_heads} KV heads."
        yield Finding(ERROR, "num_key_value_heads", message, NO_LOAD, refused_by=REVIEWED_ENGINES)


@rule(knows=PYTORCH_ENGINES)
def activation_is_known(given: RuleInput) -> Iterator[Finding]:
    if (name := given.config["hidden_act"]) != "silu":
        message = f"hidden_act is {format_value(name)}, and the servers' drafters have only silu."
        if name == "swigluoai":
            yield Finding(WARNING, "hidden_act", message, NO_LOAD, refused_by=(AUTHORS, VLLM), unknown_to=(SGLANG,))
        elif name in ACTIVATIONS:
            consequence = "They refuse it. If the drafter was trained with silu, say so."
            yield Finding(WARNING, "hidden_act", message, consequence, refused_by=PYTORCH_SERVERS)
        else:
            yield Finding(ERROR, "hidden_act", message, NO_LOAD, fix={"hidden_act": "silu"}, refused_by=PYTORCH_ENGINES)
