"""What vLLM and llama.cpp's converter ask of a Gemma 4 DSpark drafter. Its sizes and taps have the common rules."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import Attention, Scope
from dflash_core.families.engines import REVIEWED_ENGINES, VLLM
from dflash_core.families.rules.llamacpp import ONLY
from dflash_core.finding import NO_LOAD, NOTE, Finding
from dflash_core.formatting import format_value

GEMMAS_LAYERS = Scope((Attention.GEMMA4,))


@rule(knows=REVIEWED_ENGINES, understands=GEMMAS_LAYERS)
def head_is_the_kind_that_engines_have(given: RuleInput) -> Iterator[Finding]:
    config, both = given.config, (VLLM, *ONLY)
    if config["markov_head_type"] != "vanilla" or config["draft_vocab_size"] not in (None, config["vocab_size"]):
        message = "With Gemma 4's layers, engines have only the vanilla Markov head and the whole vocabulary."
        yield Finding(NOTE, "markov_head_type", message, NO_LOAD, engines=both, refused_by=both)
    if given.proof and (lacking := {"embed_tokens.weight", "lm_head.weight"} - given.proof.weights.keys()):
        message = f"The drafter has no {' and no '.join(sorted(lacking))} of its own, as the published ones do."
        consequence = "An engine may refuse it, or lend it the target's."
        yield Finding(NOTE, min(lacking), message, consequence, engines=both, unknown_to=both)


@rule(knows=REVIEWED_ENGINES, understands=GEMMAS_LAYERS)
def the_converter_takes_it(given: RuleInput) -> Iterator[Finding]:
    config = given.config
    unusual = {
        "final_logit_softcapping": config["final_logit_softcapping"],
        "attention_bias": config["attention_bias"],
        "hidden_act": config["hidden_act"] != "gelu_pytorch_tanh",
    }
    for name in (name for name, holds in unusual.items() if holds):
        message = (
            f"llama.cpp's converter refuses a Gemma 4 DSpark drafter whose {name} is {format_value(config[name])}."
        )
        yield Finding(NOTE, name, message, "No GGUF is made of it as it stands.", engines=ONLY, refused_by=ONLY)
