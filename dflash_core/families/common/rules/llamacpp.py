"""What llama.cpp makes of a drafter in either format."""

from collections.abc import Iterator

from dflash_core.errors import InputError
from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.engine_names import FOUR_ENGINES, LLAMACPP, PYTORCH_ENGINES
from dflash_core.finding import NO_LOAD, NOTE, SILENT, Finding
from dflash_core.formatting import format_value

ONLY = (LLAMACPP,)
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
    layout = given.drafter.family.gguf
    for loss in layout.losses(given.drafter, given.config):
        if not loss.is_certain:
            yield Finding(NOTE, loss.field, loss.message, "No GGUF is made of it here.", engines=ONLY, unknown_to=ONLY)
        elif loss.is_fatal:
            yield Finding(NOTE, loss.field, loss.message, "No GGUF is made of it.", engines=ONLY, refused_by=ONLY)
        else:
            yield Finding(NOTE, loss.field, loss.message, SILENT, engines=ONLY, warning_for=ONLY)
    try:
        layout.to_metadata(given.config)
    except InputError as error:
        yield Finding(NOTE, "format", str(error), "No GGUF is made of it.", engines=ONLY, refused_by=ONLY)
    if (top_k := given.config["selector_top_k"]) and given.config["hidden_size"] < top_k * (top_k + 1):
        message = f"llama.cpp needs a hidden size of {top_k * (top_k + 1)} for a selector_top_k of {top_k}."
        yield Finding(NOTE, "selector_top_k", message, NO_LOAD, engines=ONLY, refused_by=ONLY)
