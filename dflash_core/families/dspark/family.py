"""The DSpark family."""

from collections.abc import Mapping, Sequence
from typing import Any

from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.family import Rule
from dflash_core.families.base.gguf_layout import GgufLayout
from dflash_core.families.base.guesses import Guess
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.base.proof import Prover, Shape
from dflash_core.families.base.rule_input import rules_in
from dflash_core.families.dflash.family import DFlash
from dflash_core.families.dflash.rules.keys import anchor_first
from dflash_core.families.dflash.rules.sizes import architecture
from dflash_core.families.dspark import rules as own_rules
from dflash_core.families.dspark.gguf_layout import DSparkGguf
from dflash_core.families.dspark.layout import ANCHOR_FIRST, DSPARK_CLASSES, DSPARK_LAYOUT, DSparkSpec
from dflash_core.families.dspark.tensors import head_shapes, prove_heads
from dflash_core.families.kind import Kind
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.target.target import Target

ONLY_FOR_DFLASH = (architecture, anchor_first)


class DSpark(DFlash):
    method = "dspark"
    kinds: tuple[Kind, ...] = (Kind.DSPARK,)
    may_look_like: tuple[Kind, ...] = (Kind.DFLASH,)  # With a markov_rank of 0.
    layout: Layout = DSPARK_LAYOUT
    gguf: GgufLayout = DSparkGguf(DSPARK_LAYOUT)
    spec_type = DSparkSpec
    rules: Sequence[Rule] = (*(each for each in DFlash.rules if each not in ONLY_FOR_DFLASH), *rules_in(own_rules))
    builds_trees = False

    def expected_shapes(self, sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
        return super().expected_shapes(sizes, taps) | head_shapes(sizes)

    def prove_options(self, prover: Prover, kind: Kind) -> None:
        super().prove_options(prover, kind)
        prove_heads(prover)
        if prover.values["markov_rank"] or prover.values["enable_confidence_head"]:
            prover.prove("architectures", [self.architectures(kind)[0]], "DFlash's tensors with DSpark's heads")

    def architectures(self, kind: Kind) -> tuple[str, ...]:
        return DSPARK_CLASSES

    def models_architecture(self, name: str) -> bool:
        return name in DSPARK_CLASSES or super().models_architecture(name)

    def usual_values(self, drafter: DrafterFiles) -> Sourced:
        """speculators assumes that a confidence head reads the Markov head, and fails where there is neither."""
        no_head = Provenance(Origin.WEIGHTS, "there is no confidence_head")
        lacks_head = drafter.proof and not drafter.proof.values["enable_confidence_head"]
        return super().usual_values(drafter) | ({"confidence_head_with_markov": (False, no_head)} if lacks_head else {})

    def conventions(self, drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
        alignments = [
            Guess(True, "anchor-first, the default of DSpark's authors and of speculators"),
            Guess(False, "each position drafts its own token, as in DFlash"),
        ]
        blocks = [Guess(7, "the block of DSpark's authors"), Guess(8, "the default of speculators")]
        usual = super().conventions(drafter, target)
        return usual | {ANCHOR_FIRST: alignments, "block_size": [*blocks, *usual["block_size"]]}

    def in_own_layout(self, document: dict[str, Any]) -> dict[str, Any]:
        """vLLM gives a speculators config its own class, whichever one that names."""
        own = super().in_own_layout(document)
        return (
            own | {"architectures": [DSPARK_CLASSES[0]]}
            if document.get("speculators_model_type") == self.method
            else own
        )

    def lost_in_speculators(self, config: StatedConfig) -> str | None:
        if config["is_causal"] is None:
            return None
        return "vLLM ignores is_causal for a DSpark drafter in the speculators format. Serve the dflash format instead."

    def not_implemented(self, drafter: DrafterFiles, config: StatedConfig) -> list[str]:
        dflash2s = ("output_multiplier", "final_logit_softcapping", "selector_rank")
        changed = [name for name in dflash2s if config[name] != config.fields[name].absent]
        return super().not_implemented(drafter, config) + changed
