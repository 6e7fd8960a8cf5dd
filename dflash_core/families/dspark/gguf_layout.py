"""DSpark as GGUF: DFlash's architecture, with two more switches."""

from collections.abc import Iterator
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.gguf_layout import SWITCH, Key, Loss
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.proof import Prover
from dflash_core.families.dflash.gguf_layout import DFlashGguf
from dflash_core.families.dspark.layout import ANCHOR_FIRST, DSPARK_CLASSES, OWN_FIELDS
from dflash_core.families.dspark.tensors import prove_heads
from dflash_core.families.kind import Kind

ANCHOR_KEY, CONFIDENCE_KEY = "dflash.sample_from_anchor", "dflash.has_confidence_head"


class DSparkGguf(DFlashGguf):
    def own_keys(self) -> dict[str, Key]:
        own = {ANCHOR_KEY: Key(ANCHOR_FIRST, SWITCH), CONFIDENCE_KEY: Key("enable_confidence_head", SWITCH, False)}
        return super().own_keys() | own

    def identity(self, kind: Kind) -> dict[str, Any]:
        return {"architectures": [DSPARK_CLASSES[0]], "model_type": "qwen3"}

    def marks(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.gguf_value(ANCHOR_KEY) is True or CONFIDENCE_KEY in checkpoint.gguf_values

    def values_of(self, config: StatedConfig, multimodal_rope: bool) -> dict[str, Any]:
        return super().values_of(config, multimodal_rope) | {CONFIDENCE_KEY: config["enable_confidence_head"]}

    def fields_in(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return super().fields_in(metadata) | {ANCHOR_FIRST: bool(metadata.get(ANCHOR_KEY, True))}

    def fields_in_tensors(self, checkpoint: Checkpoint) -> dict[str, Any]:
        prover = Prover({weight.name: weight for weight in checkpoint.weights})
        prover.axis("hidden_size", "fc", 0)
        prove_heads(prover)
        heads = {field.name: prover.values[field.name] for field in OWN_FIELDS if field.name in prover.values}
        return super().fields_in_tensors(checkpoint) | heads

    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        yield from super().losses(drafter, config)
        if config["markov_rank"] and (kind := config["markov_head_type"]) != "vanilla":
            message = f"llama.cpp has only the vanilla Markov head, and this one is {kind}."
            yield Loss("markov_head_type", message, is_fatal=True)
        if config["enable_confidence_head"] and not (config["markov_rank"] and config["confidence_head_with_markov"]):
            message = "llama.cpp loads only a confidence head that also reads the Markov head's embedding."
            yield Loss("confidence_head_with_markov", message, is_fatal=True)
