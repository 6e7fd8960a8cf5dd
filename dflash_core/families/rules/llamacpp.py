"""What llama.cpp makes of a drafter in either format."""

from collections.abc import Iterator

from dflash_core.errors import InputError
from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER
from dflash_core.families.engines import LLAMACPP, PYTORCH_ENGINES, REVIEWED_ENGINES, SERVER_ENGINES
from dflash_core.finding import NO_LOAD, NOTE, SILENT, Finding

ONLY = (LLAMACPP,)


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER, unseen_by=SERVER_ENGINES)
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


@rule(knows=REVIEWED_ENGINES)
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
