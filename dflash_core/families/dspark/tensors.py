"""The tensors that DSpark adds to DFlash, and what they prove."""

from collections.abc import Mapping
from typing import Any

from dflash_core.families.base.proof import Prover, Shape

MARKOV, CONFIDENCE = "markov_head.markov_w1", "confidence_head.proj"


def head_shapes(sizes: Mapping[str, Any]) -> dict[str, Shape]:
    hidden, rank = sizes["hidden_size"], sizes.get("markov_rank") or 0
    shapes: dict[str, Shape] = {}
    linears = {}
    if rank:
        shapes[f"{MARKOV}.weight"] = (sizes["vocab_size"], rank)
        shapes["markov_head.markov_w2.weight"] = (sizes.get("draft_vocab_size") or sizes["vocab_size"], rank)
    if rank and sizes.get("markov_head_type") == "gated":
        linears["markov_head.gate_proj"] = (rank, hidden + rank)
    if rank and sizes.get("markov_head_type") == "rnn":
        linears["markov_head.joint_proj"] = (3 * rank, hidden + 2 * rank)
    if sizes.get("enable_confidence_head"):
        linears[CONFIDENCE] = (1, hidden + rank if sizes.get("confidence_head_with_markov") else hidden)
    for name, shape in linears.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def prove_heads(prover: Prover) -> None:
    prover.axis("vocab_size", MARKOV, 0)
    prover.axis("markov_rank", MARKOV, 1)
    prover.axis("markov_rank", "markov_head.markov_w2", 1)
    prover.prove("markov_rank", 0, "there is no markov_head")
    if prover.values["markov_rank"]:
        for kind, tensor in (("gated", "gate_proj"), ("rnn", "joint_proj")):
            if f"markov_head.{tensor}" in prover.shapes:
                prover.prove("markov_head_type", kind, f"the Markov head has a {tensor}")
        prover.prove("markov_head_type", "vanilla", "the Markov head has only its two matrices")
    shape = prover.shapes.get(CONFIDENCE)
    prover.prove("enable_confidence_head", bool(shape), f"there is {'a' if shape else 'no'} confidence_head")
    if shape:
        reads_markov = shape[-1] != prover.values.get("hidden_size")
        prover.prove("confidence_head_with_markov", reads_markov, f"{CONFIDENCE} {list(shape)}")
