"""The parts of memory arithmetic that all server engines share."""

import math

from dflash_core.plan.cards import Card
from dflash_core.plan.setting import DRAFTER_WEIGHTS, TARGET_WEIGHTS, Allocation, Models, Setting

CUDA_CONTEXT_BYTES = 1_000_000_000


def floor_to_hundredths(share: float) -> float:
    return max(1, math.floor(round(100 * share, 6))) / 100


def server_allocation(
    models: Models,
    setting: Setting,
    cards: list[Card],
    each_card: dict[str, int],
    usable_each: int,
    share: float,
    can_start: bool = True,
) -> Allocation:
    weights = models.weights
    parts = {
        TARGET_WEIGHTS: sum(weights.layers) + weights.outside_layers + weights.vision,
        DRAFTER_WEIGHTS: models.drafter_bytes(setting.value_bytes(cards[0])),
    } | {name: size * setting.tensor_parallel_size for name, size in each_card.items()}
    usable = usable_each * len(cards)
    return Allocation(cards, parts, usable, can_start and sum(parts.values()) <= usable, memory_share=share)
