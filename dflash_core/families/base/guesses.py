"""Ranked guesses for the settings that no file proves."""

from dataclasses import dataclass
from typing import Any

from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.target.target import Target


@dataclass(frozen=True)
class Release:
    name: str
    source: str
    drafter: dict[str, Any]
    target: dict[str, Any]
    settings: dict[str, Any]

    def is_for(self, target: Target) -> bool:
        return self.target == {
            "model_type": target.model_type,
            "hidden_size": target.hidden_size,
            "num_hidden_layers": target.num_hidden_layers,
            "vocab_size": target.vocab_size,
        }


@dataclass(frozen=True)
class Guess:
    value: Any
    reason: str


def known_sizes(drafter: DrafterFiles) -> tuple[dict[str, Any], int | None]:
    """The drafter's sizes and its tap count: by its weights, or else by its config."""
    proof, stated = drafter.proof, drafter.stated
    sizes = (stated.values if stated else {}) | (proof.values if proof else {})
    return sizes, (proof.taps if proof else None) or len(sizes.get("target_layer_ids", ())) or None


def spaced(first: int, last: int, taps: int) -> list[int]:
    return [round(first + i * (last - first) / (taps - 1)) for i in range(taps)]


def layer_conventions(target: Target) -> dict[str, list[Guess]]:
    """For RoPE, the norms and the activation, which every family has."""
    theta = [
        Guess(value, "the target's value" + ("" if kind == "all" else f" for its {kind} layers") + ", as is usual")
        for kind, value in target.rope_thetas.items()
    ]
    return {
        "rope_theta": [*theta, Guess(1_000_000, "Qwen3's value"), Guess(10_000, "transformers' default")],
        "rope_scaling": [Guess(None, "plain RoPE, as in most drafters"), Guess(target.rope_scaling, "the target's")],
        "partial_rotary_factor": [Guess(1, "drafters turn the whole head, whatever their target does")],
        "rms_norm_eps": [
            *([Guess(target.rms_norm_eps, "the target's value, as is usual")] if target.rms_norm_eps else []),
            Guess(1e-6, "Qwen3's value"),
        ],
        "hidden_act": [Guess("silu", "the activation of Qwen3's and Llama's layers, which drafters are built from")],
    }
