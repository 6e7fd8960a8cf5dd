"""The tensors that a DFlash drafter of given sizes has, and what they prove."""

from collections.abc import Mapping
from typing import Any

from dflash_core.families.base.proof import Prover, Shape, layer_shapes
from dflash_core.families.dflash.fields import ARCHITECTURES
from dflash_core.families.kind import Kind


def expected_shapes(sizes: Mapping[str, Any], taps: int) -> dict[str, Shape]:
    """`sizes` uses config.json's names; the optional parts are there if their keys are."""
    hidden, layer = sizes["hidden_size"], _layer_shapes(sizes)
    shapes: dict[str, Shape] = {"fc.weight": (hidden, taps * hidden), "hidden_norm.weight": (hidden,)}
    for i in range(sizes["num_hidden_layers"]):
        shapes |= {f"layers.{i}.{name}": shape for name, shape in layer.items()}
    shapes["norm.weight"] = (hidden,)
    if rank := sizes.get("selector_rank"):
        for book in ("predecessor", "successor"):
            shapes[f"candidate_selector.{book}_codebook"] = (sizes["vocab_size"], rank)
        shapes["candidate_selector.hidden_projection.weight"] = (rank, hidden)
    return shapes


def _layer_shapes(sizes: Mapping[str, Any]) -> dict[str, Shape]:
    hidden = sizes["hidden_size"]
    shapes = layer_shapes(sizes, hidden)
    if sizes.get("attention_sink_bias"):
        shapes["self_attn.attention_sink_bias"] = (sizes["num_attention_heads"],)
    if (kernel := sizes.get("conv_kernel_size")) and (group := sizes.get("conv_group_size")):
        for conv in ("attention_conv", "mlp_conv"):
            shapes[f"{conv}.base_kernel"] = (2, kernel, hidden)
            shapes[f"{conv}.kernel_projection.weight"] = (2 * kernel * hidden // group, hidden)
    return shapes


def prove_options(prover: Prover, kind: Kind) -> None:
    prover.axis("vocab_size", "candidate_selector.predecessor_codebook", 0)
    if "self_attn.attention_sink_bias" in prover.shapes:
        prover.prove("attention_sink_bias", True, "the layers have attention_sink_bias tensors")
    if kind in ARCHITECTURES:
        second = kind is Kind.DFLASH2
        parts = "DFlash2's convolutions and selector" if second else "fc, hidden_norm and no DFlash2 tensors"
        prover.prove("architectures", ["DFlash2DraftModel" if second else "DFlashDraftModel"], parts)
    prover.axis("conv_kernel_size", "attention_conv.base_kernel", 1)
    prover.axis("selector_rank", "candidate_selector.hidden_projection", 0)
    projection = prover.shapes.get("attention_conv.kernel_projection")
    if projection and (kernel := prover.values.get("conv_kernel_size")):
        group = 2 * kernel * projection[-1] // projection[0]
        prover.prove("conv_group_size", group, f"kernel_projection {list(projection)} with kernel size {kernel}")
