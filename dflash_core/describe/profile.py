"""A drafter or a target reduced to the figures that are worth comparing."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import index_ranges, layer_of, part_of, stored_as
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.base.family import Drafter
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.layout import StatedConfig, recorded_origins
from dflash_core.families.base.measured import holding_origins
from dflash_core.families.base.proof import Shape
from dflash_core.families.dflash.gguf_layout import causal_layers
from dflash_core.families.kind import kind_of
from dflash_core.families.reading import read_drafter
from dflash_core.families.registry import family_of_config
from dflash_core.origins import Origin
from dflash_core.target.layer_types import FULL_OR_SLIDING
from dflash_core.target.target import Target

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
PER_LAYER_PARTS = ("attention", "linear attention", "MLP")
WHOLE_PARTS = ("fc", "embeddings", "output head", "vision", "MTP")
DRAFTER_SETTINGS = (
    "vocab_size", "rope_theta", "rope_scaling", "partial_rotary_factor", "sliding_window", "is_causal",
    "target_layer_ids", "mask_token_id", "block_size", "rms_norm_eps", "attention_bias",
    "sample_from_anchor", "markov_rank", "markov_head_type", "norm_before_residual",
)  # fmt: skip


@dataclass(frozen=True)
class Profile:
    name: str
    is_drafter: bool
    figures: dict[str, Any]
    """A figure that is not known is left out."""
    unsure: dict[str, Origin] = field(default_factory=dict)
    """The figures that are guesses or ties."""


def drafter_profile(drafter: Drafter, config: Config | None = None) -> Profile:
    """Sizes come from the weights where there are any; settings from `config`, or else from the drafter's own."""
    stated = config.stated if config else drafter.stated
    recorded = config.origins if config else recorded_origins(stated) if stated else {}
    origins = holding_origins(recorded, drafter.checkpoint, None)
    sizes = (stated.values if stated else {}) | (drafter.proof.values if drafter.proof else {})
    figures = {name: sizes[name] for name in (*SIZES, *DRAFTER_SETTINGS) if name in sizes}
    figures["kind"] = drafter.kind.label
    if stated:
        unset = {
            name: each.absent for name, each in stated.fields.items() if name in DRAFTER_SETTINGS and each.optional
        }
        figures = unset | {"sliding_window": None, "layer_types": _counted(stated["layer_types"])} | figures
        figures |= {"causal layers": _causal_layers(drafter, stated)} if "is_causal" in stated.fields else {}
    if drafter.proof:
        figures |= _listed(drafter.checkpoint)
    elif stated and drafter.kind.is_modelled and _gives_shapes(stated):
        figures |= _from_shapes(_stated_shapes(stated).items()) | {"parameters": parameter_count(stated)}
    unsure = {name: source.origin for name, source in origins.items() if source.origin.is_unsure}
    if doubt := unsure.get("is_causal") or unsure.get("layer_types"):
        unsure["causal layers"] = doubt
    return Profile(drafter.checkpoint.name, True, figures, unsure)


def _gives_shapes(config: StatedConfig) -> bool:
    return all(name in config.values for name in (*SIZES, "target_layer_ids", "vocab_size"))


def _stated_shapes(config: StatedConfig) -> dict[str, Shape]:
    """Without the embedding, and with a head only where the drafter has one of its own."""
    family, rows = family_of_config(config.document), config["draft_vocab_size"]
    shapes = family.expected_shapes(config.values, len(config["target_layer_ids"] or ()))
    has_head = rows and (family.method == "eagle3" or rows != config["vocab_size"])
    return shapes | ({"lm_head.weight": (rows, config["hidden_size"])} if has_head else {})


def parameter_count(config: StatedConfig) -> int:
    return sum(map(prod, _stated_shapes(config).values()))


def parameters_of(checkpoint: Checkpoint) -> int | None:
    """By its tensors, or for a drafter's config alone by its sizes. None where neither shows it."""
    if checkpoint.headers or not kind_of(checkpoint).has_config:
        return checkpoint.parameters
    with suppress(InputError):
        return drafter_profile(read_drafter(checkpoint)).figures.get("parameters")
    return None


def _causal_layers(drafter: Drafter, config: StatedConfig) -> str:
    """Which layers run causally. A GGUF has one switch for them all."""
    causal = causal_layers(config)
    layers = [i for i, is_causal in enumerate(causal) if is_causal]
    return index_ranges(layers) if layers and (all(causal) or not drafter.checkpoint.is_gguf) else "none"


def target_profile(target: Target) -> Profile:
    thetas = target.rope_thetas
    mlp: Any = target.intermediate_size
    if target.num_experts:
        mlp = f"{target.num_experts} experts of {target.moe_intermediate_size or mlp}"
    figures = {
        "hidden_size": target.hidden_size,
        "intermediate_size": mlp,
        "num_hidden_layers": target.num_hidden_layers,
        "layer_types": None if FULL_OR_SLIDING in target.layer_types else _counted(target.layer_types),
        "num_attention_heads": target.num_attention_heads,
        "num_key_value_heads": target.num_key_value_heads,
        "head_dim": target.head_dim,
        "vocab_size": target.vocab_size,
        "rope_theta": thetas.get("all") or {kind.partition("_")[0]: theta for kind, theta in thetas.items()} or None,
        "partial_rotary_factor": target.partial_rotary_factor or (1 if thetas else None),
        "rms_norm_eps": target.rms_norm_eps,
    }
    figures = {name: value for name, value in figures.items() if value is not None}
    figures |= {"rope_scaling": target.rope_scaling, "sliding_window": target.sliding_window}
    figures |= _listed(target.checkpoint) if target.checkpoint.headers else _implied_projections(target)
    return Profile(target.checkpoint.name, False, figures)


def _counted(layer_types: Iterable[str]) -> str:
    counts = Counter(kind.removesuffix("_attention") for kind in layer_types)
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))


def _listed(checkpoint: Checkpoint) -> dict[str, Any]:
    if checkpoint.parameters is None:
        return {}
    shapes = ((weight.name, weight.shape or ()) for weight in checkpoint.weights)
    storage = {
        "format": checkpoint.format,
        "stored as": stored_as(checkpoint),
        "bits a weight": checkpoint.bits_a_weight,
    }
    return _from_shapes(shapes) | storage | {"parameters": checkpoint.parameters}


def _from_shapes(shapes: Iterable[tuple[str, Shape]]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    totals: Counter[str] = Counter()
    layers: dict[str, Counter[int | None]] = {part: Counter() for part in PER_LAYER_PARTS}
    for name, shape in shapes:
        part = part_of(name)
        totals[part] += prod(shape)
        if part in layers:
            layers[part][layer_of(name)] += prod(shape)
        if part == "attention" and name.endswith("_proj.weight") and (module := name.split(".")[-2]) in PROJECTIONS:
            figures.setdefault(module, list(shape))
    figures |= {f"{part} parameters": totals[part] for part in WHOLE_PARTS}
    for part, by_layer in layers.items():  # Where layers differ, the most common size is shown.
        figures[f"{part} parameters a layer"] = Counter(by_layer.values()).most_common(1)[0][0] if by_layer else 0
    return figures


def _implied_projections(target: Target) -> dict[str, Any]:
    """Latent attention has other projections, which only a listing shows."""
    heads, kv_heads, dim = target.num_attention_heads, target.num_key_value_heads, target.head_dim
    if not heads or not kv_heads or not dim or target.kv_lora_rank:
        return {}
    gated = 2 if target.text_config.get("attn_output_gate") or target.model_type == "qwen3_next" else 1
    hidden, q, kv = target.hidden_size, heads * dim, kv_heads * dim
    return {"q_proj": [gated * q, hidden], "k_proj": [kv, hidden], "v_proj": [kv, hidden], "o_proj": [hidden, q]}
