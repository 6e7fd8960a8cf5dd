"""The Gemma 4 DSpark family. It is reviewed, planned and served, but the built-in engine has no forward pass for it."""

from collections.abc import Iterator, Mapping
from typing import Any

from dflash_core.errors import InputError
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.fields import is_language_models_class
from dflash_core.families.base.gguf_layout import Loss
from dflash_core.families.base.guesses import Guess, known_sizes
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.proof import Prover, Shape
from dflash_core.families.base.rule_input import rules_in
from dflash_core.families.base.scope import Attention
from dflash_core.families.dspark.family import DSpark
from dflash_core.families.dspark.gguf_layout import DSparkGguf
from dflash_core.families.dspark.layout import DSPARK_LAYOUT
from dflash_core.families.gemma4_dspark import rules as own_rules
from dflash_core.families.gemma4_dspark.layout import GEMMA4_CLASS, GEMMA4_LAYOUT, MODEL_TYPE, ROPE
from dflash_core.families.kind import Kind
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.parsing.dotted import find
from dflash_core.target.layer_types import FULL
from dflash_core.target.target import Target

NO_GGUF = "DFlash Lens writes no GGUF of a Gemma 4 DSpark drafter. llama.cpp's converter does."


class Gemma4Gguf(DSparkGguf):
    def losses(self, drafter: DrafterFiles, config: StatedConfig) -> Iterator[Loss]:
        yield Loss("format", NO_GGUF, is_fatal=True)

    def to_metadata(self, config: StatedConfig, multimodal_rope: bool = False) -> dict[str, Any]:
        raise InputError(NO_GGUF)


class Gemma4DSpark(DSpark):
    kinds = (Kind.GEMMA4_DSPARK,)
    may_look_like = ()
    layout = GEMMA4_LAYOUT
    gguf = Gemma4Gguf(DSPARK_LAYOUT)
    attention = Attention.GEMMA4
    model_types = (MODEL_TYPE,)
    rules = (*DSpark.rules, *rules_in(own_rules))

    def expected_shapes(self, sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
        shapes = {name: shape for name, shape in super().expected_shapes(sizes, taps).items() if "v_proj" not in name}
        for i in range(sizes["num_hidden_layers"]):
            norms = [f"layers.{i}.{side}_feedforward_layernorm.weight" for side in ("pre", "post")]
            shapes |= dict.fromkeys(norms, (sizes["hidden_size"],)) | {f"layers.{i}.layer_scalar": (1,)}
        return shapes

    def prove_options(self, prover: Prover, kind: Kind) -> None:
        super().prove_options(prover, kind)
        if "self_attn.v_proj" not in prover.shapes:
            prover.prove("attention_k_eq_v", True, "the layers have no v_proj")

    def architectures(self, kind: Kind) -> tuple[str, ...]:
        return (GEMMA4_CLASS,)

    def models_architecture(self, name: str) -> bool:
        return name == GEMMA4_CLASS or is_language_models_class(name)

    def unmodelled_values(self, config: StatedConfig) -> list[str]:
        """Without layer_types, most of Gemma 4's layers slide."""
        unusual = {
            "layer_types": set(config.values.get("layer_types", ())) != {FULL},
            ROPE + "rope_type": find(config.document, ROPE + "rope_type") not in (None, "proportional", "default"),
            "attention_k_eq_v": not config["attention_k_eq_v"],
            **{key: config.document.get(key) for key in ("dflash_config", "enable_moe_block", "num_kv_shared_layers")},
        }
        return [key for key, holds in unusual.items() if holds]

    def usual_values(self, drafter: DrafterFiles) -> Sourced:
        gemmas = Provenance(Origin.WEIGHTS if drafter.proof else Origin.GUESS, "its layers have Gemma 4's tensors")
        return super().usual_values(drafter) | {
            "model_type": (MODEL_TYPE, gemmas),
            "hidden_size_per_layer_input": (0, gemmas),
        }

    def dependent_values(self, found: Sourced, from_file: Sourced, ranked: dict[str, list[Guess]]) -> Sourced:
        return {}

    def conventions(self, drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
        copied = "the target's value, which its trainer copies"
        own = {
            "layer_types": [Guess([FULL] * known_sizes(drafter)[0].get("num_hidden_layers", 1), "all that vLLM runs")],
            "hidden_act": [Guess("gelu_pytorch_tanh", "the activation of Gemma's layers")],
            "partial_rotary_factor": [Guess(target.partial_rotary_factor or 0.25, copied)],
            "final_logit_softcapping": [Guess(target.text_config.get("final_logit_softcapping"), copied)],
        }
        return {
            name: each
            for name, each in (super().conventions(drafter, target) | own).items()
            if name in self.layout.fields
        }

    def in_own_layout(self, document: dict[str, Any]) -> dict[str, Any]:
        return document

    def to_speculators(self, config: StatedConfig, target: Target) -> dict[str, Any]:
        raise InputError("The speculators format has no Gemma 4 layers. Serve the dflash format instead.")

    def not_implemented(self, drafter: DrafterFiles, config: StatedConfig) -> list[str]:
        return [Attention.GEMMA4.value]
