"""Ranked guesses for the settings that no file proves."""

from dataclasses import dataclass
from typing import Any

from dflash_core.families.common.drafter import DrafterFiles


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
