"""A DFlash drafter against its target."""

from collections.abc import Iterator

from dflash_core.families.common.rule_input import RuleInput, rule
from dflash_core.families.engine_names import AUTHORS, FOUR_ENGINES, PYTORCH_ENGINES
from dflash_core.finding import NOTE, WARNING, Finding
from dflash_core.formatting import plural
from dflash_core.target.layer_types import LINEAR


@rule(knows=FOUR_ENGINES)
def float16(given: RuleInput) -> Iterator[Finding]:
    consequence = "Drafters overflow to NaN in float16, and then no draft is accepted. Serve in bfloat16 or float32."
    if given.target.dtype == "float16":
        yield Finding(
            WARNING,
            "dtype",
            "The target's dtype is float16, and the drafter inherits it.",
            consequence,
            engines=PYTORCH_ENGINES,
        )
    elif given.config["dtype"] == "float16" and not given.is_gguf:  # There it is only how the matrices are stored.
        yield Finding(
            WARNING,
            "dtype",
            "The drafter's dtype is float16.",
            consequence,
            fix={"dtype": "bfloat16"},
            engines=PYTORCH_ENGINES,
        )


@rule(knows=FOUR_ENGINES)
def hybrid(given: RuleInput) -> Iterator[Finding]:
    if count := given.target.recurrent_layers:
        kind = "linear-attention layer" if LINEAR in given.target.layer_types else "Mamba layer"
        message = f"The target is a hybrid, with {plural(count, kind)}."
        consequence = "The authors' PyTorch path cannot roll these back. The servers can."
        yield Finding(
            NOTE, "layer_types", message, consequence, engines=(AUTHORS,), refused_by=(AUTHORS,), gist="a hybrid target"
        )
