"""DFlash and DFlash2, and as much as is known of the variants that add to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from dflash_core.checkpoint.listing import MASK_EMBEDDING_FILE
from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.family import Family, Rule
from dflash_core.families.base.gguf_layout import GgufLayout
from dflash_core.families.base.guesses import Guess, Release, known_sizes
from dflash_core.families.base.layout import Layout, StatedConfig
from dflash_core.families.base.proof import Prover, Shape
from dflash_core.families.base.spec import Spec
from dflash_core.families.dflash.fields import ARCHITECTURES, is_modelled_architecture, usual_architecture
from dflash_core.families.dflash.gguf_layout import DFlashGguf
from dflash_core.families.dflash.guesses import dflash_conventions, matching, published_releases
from dflash_core.families.dflash.layout import DFLASH_LAYOUT
from dflash_core.families.dflash.rules import DFLASH_RULES
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.families.dflash.speculators import as_authors_layout, block_speculators_config
from dflash_core.families.dflash.tensors import expected_shapes, prove_options
from dflash_core.families.kind import Kind
from dflash_core.families.rules import COMMON_RULES
from dflash_core.origins import Origin, Provenance, Sourced
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target

NOT_IMPLEMENTED = ("attention_sink_bias", "attention_value_scale", "is_neox_style")


class DFlash(Family):
    method = "dflash"
    kinds: tuple[Kind, ...] = (Kind.DFLASH, Kind.DFLASH2)
    layout: Layout = DFLASH_LAYOUT
    gguf: GgufLayout = DFlashGguf(DFLASH_LAYOUT)
    spec_type: type[Spec] = DrafterSpec
    rules: Sequence[Rule] = (*COMMON_RULES, *DFLASH_RULES)
    model_types: tuple[str, ...] = ("qwen3", "muse_glimmer_assistant")
    builds_trees = True

    def expected_shapes(self, sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
        return expected_shapes(sizes, taps)

    def prove_options(self, prover: Prover, kind: Kind) -> None:
        prove_options(prover, kind)

    def architectures(self, kind: Kind) -> tuple[str, ...]:
        return ARCHITECTURES.get(kind) or (usual_architecture(kind),)

    def models_architecture(self, name: str) -> bool:
        return is_modelled_architecture(name)

    def usual_values(self, drafter: DrafterFiles) -> Sourced:
        source, kind = Origin.WEIGHTS if drafter.proof else Origin.GUESS, drafter.kind
        return {
            "architectures": (
                [self.architectures(kind)[0]],
                Provenance(Origin.GUESS, f"the usual class of a {kind.label}"),
            ),
            "model_type": ("qwen3", Provenance(source, "layers with q_norm and k_norm are Qwen3's")),
            "tie_word_embeddings": (False, Provenance(source, "no tensor serves as both embedding and head")),
        }

    def dependent_values(self, found: Sourced, from_file: Sourced, ranked: dict[str, list[Guess]]) -> Sourced:
        slides, source = SLIDING in found["layer_types"][0], found["layer_types"][1].origin
        values: Sourced = {}
        if slides or "use_sliding_window" not in from_file:
            values["use_sliding_window"] = (slides, Provenance(source, "follows layer_types"))
        if "sliding_window" not in from_file:
            window = next(guess for guess in ranked["sliding_window"] if (guess.value is not None) == slides)
            values["sliding_window"] = (window.value, Provenance(Origin.GUESS, window.reason))
        return values

    def releases(
        self, drafter: DrafterFiles, target: Target, among: tuple[Release, ...] | None = None
    ) -> list[Release]:
        if drafter.kind not in ARCHITECTURES:  # Every release is plain DFlash or DFlash2.
            return []
        return matching(published_releases() if among is None else among, *known_sizes(drafter), target)

    def conventions(self, drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
        return dflash_conventions(drafter, target)

    def in_own_layout(self, document: dict[str, Any]) -> dict[str, Any]:
        return as_authors_layout(document, self.layout)

    def to_speculators(self, config: StatedConfig, target: Target) -> dict[str, Any]:
        return block_speculators_config("dflash2" if config["selector_rank"] else self.method, config, target)

    def lost_in_speculators(self, config: StatedConfig) -> str | None:
        """vLLM applies the format's one causality switch to every layer, full ones too."""
        if config["is_causal"] is None and set(config["layer_types"]) == {FULL, SLIDING}:
            return (
                "The speculators format cannot express this drafter's masks as vLLM will run them: its sliding layers "
                "are causal and its full layers are not, but vLLM makes every layer causal. Serve the dflash format "
                "instead."
            )
        return None

    def not_implemented(self, drafter: DrafterFiles, config: StatedConfig) -> list[str]:
        changed = [name for name in NOT_IMPLEMENTED if config[name] != config.fields[name].absent]
        return [MASK_EMBEDDING_FILE, *changed] if drafter.has_mask_embedding else changed
