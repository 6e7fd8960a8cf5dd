"""Rotary position settings."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.engines import PYTORCH_ENGINES, PYTORCH_SERVERS, REVIEWED_ENGINES, SERVER_ENGINES, SGLANG
from dflash_core.finding import ERROR, NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import format_value, join_truncated

SCALING_KEYS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
LONG_CONTEXT = "If training used another value, acceptance falls, most of all at long context."


@rule(knows=PYTORCH_ENGINES)
def scaling_is_whole(given: RuleInput) -> Iterator[Finding]:
    name, scaling = "rope_scaling", given.config["rope_scaling"]
    if not scaling:
        return
    kind = scaling["rope_type"]
    if (needed := SCALING_KEYS.get(str(kind))) is None:
        message = f"RoPE of type {format_value(kind)} is not one that these rules know."
        yield Finding(
            WARNING, name, message, "An engine may refuse it.", gist=f"RoPE of type {kind}", unknown_to=PYTORCH_ENGINES
        )
    elif lacking := [key for key in needed if type(scaling.get(key)) not in (int, float) or scaling[key] <= 0]:
        message = f"RoPE of type {kind} needs a number above 0 for {join_truncated(lacking)}."
        yield Finding(ERROR, name, message, NO_LOAD, fix=given.likeliest_fix(name), refused_by=PYTORCH_ENGINES)


@rule(knows=REVIEWED_ENGINES)
def yarn_like_the_target(given: RuleInput) -> Iterator[Finding]:
    if (given.target.rope_scaling or {}).get("rope_type") == "yarn" and not given.config["rope_scaling"]:
        message = "The target stretches its context with YaRN, and the drafter does not."
        consequence = "That is right if it was trained so. Past its trained length, expect fewer accepted drafts."
        yield Finding(NOTE, "rope_scaling", message, consequence)


@rule(knows=PYTORCH_ENGINES, unseen_by=SERVER_ENGINES)
def partial_rotary(given: RuleInput) -> Iterator[Finding]:
    name, factor, dim = "partial_rotary_factor", given.config["partial_rotary_factor"], given.config["head_dim"]
    if factor > 1 or int(dim * factor) % 2 or not int(dim * factor):
        message = f"A factor of {factor} would turn {int(dim * factor)} of {dim} dimensions; RoPE turns pairs."
        yield Finding(ERROR, name, message, "RoPE cannot be applied.", fix={name: 1})
    elif factor != 1 and name not in given.measured:
        inherited = ", and looks inherited from the target" if factor == given.target.partial_rotary_factor else ""
        message = f"This turns only {int(dim * factor)} of {dim} dimensions{inherited}. Check what training used."
        consequence = "Trainers often ignore it while servers obey it, which brings acceptance length near 1."
        yield Finding(WARNING, name, message, consequence, fix={name: 1})


@rule(knows=PYTORCH_ENGINES)
def multimodal_rope(given: RuleInput) -> Iterator[Finding]:
    if given.config["mrope_section"]:
        message = "mrope_section is a multimodal target's, and looks inherited from it. Drafters use 1-D RoPE."
        consequence = "The servers apply it to the drafter."
        yield Finding(
            WARNING, "mrope_section", message, consequence, fix={"mrope_section": None}, engines=PYTORCH_SERVERS
        )


@rule(knows=REVIEWED_ENGINES)
def context_length(given: RuleInput) -> Iterator[Finding]:
    name, longest = "max_position_embeddings", given.target.max_position_embeddings
    if longest and given.config[name] < longest:
        message = f"The drafter allows {given.config[name]:,} positions and the target {longest:,}."
        consequence = f"SGLang refuses to start unless --context-length is at most {given.config[name]}."
        yield Finding(WARNING, name, message, consequence, fix={name: longest}, engines=(SGLANG,))
