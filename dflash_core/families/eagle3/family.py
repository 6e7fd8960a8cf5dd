"""The EAGLE-3 family."""

import math
from collections.abc import Mapping
from typing import Any

from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.family import Family
from dflash_core.families.base.fields import is_language_models_class
from dflash_core.families.base.guesses import Guess, known_sizes, layer_conventions, spaced
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.base.proof import Prover, Shape
from dflash_core.families.base.rule_input import rules_in
from dflash_core.families.base.speculators import is_speculators
from dflash_core.families.eagle3 import rules as own_rules
from dflash_core.families.eagle3 import sglang_rules
from dflash_core.families.eagle3.gguf_layout import Eagle3Gguf
from dflash_core.families.eagle3.layout import (
    EAGLE3_CLASSES,
    EAGLE3_LAYOUT,
    NESTED_IDS,
    VLLM_CLASSES,
    Eagle3Spec,
    counts_inputs,
    eagle3_speculators_config,
    from_speculators,
)
from dflash_core.families.eagle3.rules import default_ids
from dflash_core.families.eagle3.tensors import (
    LAYER,
    MIDLAYER,
    eagle3_shapes,
    projection_rows,
    prove_eagle3,
    unmodelled_settings,
)
from dflash_core.families.kind import Kind
from dflash_core.families.rules import COMMON_RULES
from dflash_core.formatting import plural
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.parsing.dotted import find
from dflash_core.target.target import Target

USUAL_HEAD_DIMS = (128, 64, 256)


class Eagle3(Family):
    method = "eagle3"
    kinds = (Kind.EAGLE3,)
    layout = EAGLE3_LAYOUT
    gguf = Eagle3Gguf(EAGLE3_LAYOUT)
    spec_type = Eagle3Spec
    model_types = tuple(EAGLE3_CLASSES)
    rules = (*COMMON_RULES, *rules_in(own_rules, sglang_rules))

    def plain_name(self, stored_name: str) -> str:
        name = super().plain_name(stored_name)
        return LAYER + name.removeprefix(MIDLAYER) if name.startswith(MIDLAYER) else name

    def exported_name(self, plain_name: str, is_speculators: bool) -> str:
        is_renamed = plain_name.startswith(LAYER) and not is_speculators
        return MIDLAYER + plain_name.removeprefix(LAYER) if is_renamed else plain_name

    def expected_shapes(self, sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
        return eagle3_shapes(sizes, taps)

    def prove_options(self, prover: Prover, kind: Kind) -> None:
        prove_eagle3(prover)

    def architectures(self, kind: Kind) -> tuple[str, ...]:
        return tuple(EAGLE3_CLASSES.values())

    def models_architecture(self, name: str) -> bool:
        return name in (*EAGLE3_CLASSES.values(), *VLLM_CLASSES) or is_language_models_class(name)

    def usual_values(self, drafter: DrafterFiles) -> Sourced:
        usual = Provenance(Origin.GUESS, "as the authors and SpecForge have it")
        own_head = Provenance(Origin.WEIGHTS, "no tensor serves as both embedding and head") if drafter.proof else usual
        return {
            "architectures": ([EAGLE3_CLASSES["llama"]], usual),
            "model_type": ("llama", usual),
            "tie_word_embeddings": (False, own_head),
            **(
                {"draft_vocab_size": (None, Provenance(Origin.WEIGHTS, "there is no lm_head"))} if drafter.proof else {}
            ),
        }

    def conventions(self, drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
        is_speculators_layer = any(weight.name.startswith(LAYER) for weight in drafter.checkpoint.weights)
        residuals = [
            Guess(False, "as the authors and SpecForge train it, who name the layer midlayer"),
            Guess(True, "as speculators trains it, which names the layer layers.0"),
        ]
        own = {
            "target_layer_ids": _id_guesses(target, known_sizes(drafter)[1] or len(default_ids(target))),
            "norm_before_residual": residuals[::-1] if is_speculators_layer else residuals,
            "norm_output": [Guess(False, "as in EAGLE-3"), Guess(True, "as in EAGLE 3.1")],
        }
        return layer_conventions(target) | _head_guesses(drafter, target) | own

    def in_own_layout(self, document: dict[str, Any]) -> dict[str, Any]:
        return from_speculators(document) if is_speculators(document) else document

    def read_beside(self, document: dict[str, Any], target: Target) -> StatedConfig:
        """Ids that count inputs can be told only by the target's depth, so the config gets that too."""
        own, layers = self.in_own_layout(document), target.num_hidden_layers
        is_told = counts_inputs(find(own, NESTED_IDS), layers)
        return self.layout.read({"num_target_layers": layers} | own if is_told else own)

    def unmodelled_values(self, config: StatedConfig) -> list[str]:
        return unmodelled_settings(config)

    def to_speculators(self, config: StatedConfig, target: Target) -> dict[str, Any]:
        return eagle3_speculators_config(config, target)

    def not_implemented(self, drafter: DrafterFiles, config: StatedConfig) -> list[str]:
        return []


def _id_guesses(target: Target, taps: int) -> list[Guess]:
    ids, last = default_ids(target), target.num_hidden_layers - 1
    if len(ids) == taps and ids == sorted(set(ids)):
        return [Guess(ids, "the default of both trainers and both servers")]
    spread = spaced(0, max(taps - 1, last - 1), taps) if taps > 1 else [last // 2]
    return [Guess(spread, f"{plural(taps, 'tap')} spread evenly, since the usual three do not fit")]


def _head_guesses(drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
    """The projections show only heads × head_dim."""
    queries, keys = projection_rows(drafter, "q_proj"), projection_rows(drafter, "k_proj")
    if not queries or not keys:
        return {}
    widths = [
        Guess(known_sizes(drafter)[0].get("head_dim"), "the head_dim that is known"),
        Guess(target.head_dim, "the target's head_dim, which trainers copy; no shape shows it"),
        *(Guess(width, "a usual head_dim; no shape shows it") for width in (*USUAL_HEAD_DIMS, math.gcd(queries, keys))),
    ]
    dim = next(each for each in widths if each.value and not queries % each.value and not keys % each.value)
    return {
        "head_dim": [dim],
        "num_attention_heads": [Guess(queries // dim.value, f"q_proj's {queries} rows ÷ head_dim {dim.value}")],
        "num_key_value_heads": [Guess(keys // dim.value, f"k_proj's {keys} rows ÷ head_dim {dim.value}")],
    }
