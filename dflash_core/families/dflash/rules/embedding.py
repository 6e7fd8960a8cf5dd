"""Whether the drafter reads the target's embedding as stored, or scaled as a Gemma target reads it itself."""

import math
from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.engines import LOADERS, PYTORCH_SERVERS, REVIEWED_ENGINES, SGLANG, VLLM
from dflash_core.families.kind import Kind
from dflash_core.finding import SILENT, WARNING, Finding

SCALE = "input_embedding_scale"


@rule(knows=REVIEWED_ENGINES)
def embeddings_are_scaled_as_in_training(given: RuleInput) -> Iterator[Finding]:
    """SGLang calls the target's own embedding, with its scale. vLLM takes the stored rows, and only DFlash2 scales."""
    meant, targets = given.config[SCALE], given.target.embedding_scale
    if targets != 1 and given.lacks(SCALE) and SCALE not in given.measured:
        message = (
            f"The target multiplies its embeddings by {targets:.4g}, and the config does not say whether the drafter "
            "was trained on those or on the stored ones. SGLang and llama.cpp's converter scale them; vLLM does not."
        )
        yield Finding(WARNING, SCALE, message, f"Calibration measures it. If an engine has it wrong: {SILENT}")
        return
    in_effect = {VLLM: meant if given.drafter.kind is Kind.DFLASH2 else 1, SGLANG: targets}
    for engine in PYTORCH_SERVERS:
        if not math.isclose(in_effect[engine], meant, rel_tol=0.01):
            message = f"{SCALE} is {meant:.4g}, but {LOADERS[engine].label} scales by {in_effect[engine]:.4g}."
            yield Finding(WARNING, SCALE, message, SILENT, engines=(engine,))
