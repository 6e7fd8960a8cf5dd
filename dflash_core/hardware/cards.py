"""The memory that a plan is made for: a card by name or by size, this machine's own, or its CPU."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import psutil

from dflash_core.errors import InputError
from dflash_core.formatting import format_value, plural
from dflash_core.hardware.gpus import Gpu, visible_gpus

MIB, GIB = 2**20, 2**30
LARGEST_CARD_GB = 10_000
# As nvidia-smi gives them. Several are smaller than their name says, because ECC or the driver takes a part.
CARDS_MIB = {
    "B200": 183_359, "H200": 143_771, "H100 NVL": 95_830, "H100": 81_559, "A100 80GB": 81_920, "A100 40GB": 40_960,
    "RTX PRO 6000": 97_887, "RTX 6000 Ada": 49_140, "RTX A6000": 49_140, "L40S": 46_068, "L4": 23_034, "A10": 23_028,
    "RTX 5090": 32_607, "RTX 4090": 24_564, "RTX 3090": 24_576, "T4": 15_360, "DGX Spark": 122_502,
}  # fmt: skip
USUAL_CARD = "H100"
UNIFIED = re.compile(r"\b(DGX Spark|GB10|Orin|Thor)\b")
"""GPUs whose memory is the system's. NVML gives no reading for them."""
SYSTEM_RESERVE_BYTES = 8 * GIB
"""Of unified memory, what a plan leaves to the system."""


@dataclass(frozen=True)
class Card:
    name: str
    total_bytes: int
    free_bytes: int
    index: int = 0
    """Its index among the visible GPUs."""
    is_busy: bool = False
    is_cpu: bool = False


def card_with_size(name: str) -> str:
    return f"{name} ({CARDS_MIB[name] / 1024:.0f} GiB)"


def named_card(name: str) -> Card:
    def letters(text: str) -> str:
        return re.sub(r"nvidia|geforce|tesla|rtx|[^a-z0-9]", "", text.lower())

    known = {letters(each): each for each in CARDS_MIB} | {"gb10": "DGX Spark", "h10080gbhbm3": "H100"}
    if letters(name) not in known:
        raise InputError(
            f"{format_value(name)} is not among the known cards: {', '.join(map(card_with_size, CARDS_MIB))}. Give its "
            "size instead.",
            "--gpu-memory-gb",
        )
    found = known[letters(name)]
    total = CARDS_MIB[found] * MIB
    return Card(found, total, total - SYSTEM_RESERVE_BYTES if UNIFIED.search(found) else total)


def sized_card(vendor_gb: float) -> Card:
    """Vendors count in powers of two: an 80 GB card has 80 GiB."""
    if not math.isfinite(vendor_gb) or not 0.1 <= vendor_gb <= LARGEST_CARD_GB:
        raise InputError(f"A card's memory cannot be {vendor_gb:g} GB: it must be from 0.1 to {LARGEST_CARD_GB:,}.")
    return Card(f"{vendor_gb:g} GiB card", int(vendor_gb * GIB), int(vendor_gb * GIB))


def copies(card: Card, count: int) -> list[Card]:
    return [replace(card, index=index) for index in range(count)]


def cards_of(gpus: Iterable[Gpu], as_if_idle: bool = False) -> list[Card]:
    """A card for each GPU whose memory is known."""
    cards = []
    for gpu in gpus:
        if gpu.memory_total_bytes:
            total = most = gpu.memory_total_bytes
            free = total - (gpu.memory_used_bytes or 0)
        elif UNIFIED.search(gpu.name):
            # Available memory includes the page cache, which CUDA's own figure leaves out and hashing weights fills.
            system = psutil.virtual_memory()
            total, most, free = (
                system.total,
                system.total - min(SYSTEM_RESERVE_BYTES, system.total // 8),
                system.available,
            )
        else:
            continue
        cards.append(
            Card(gpu.name, total, most if as_if_idle else min(most, free), gpu.index, gpu.is_busy and not as_if_idle)
        )
    return cards


def given_cards(name: str | None, vendor_gb: float | None, count: int | None) -> list[Card]:
    """The cards that a user named, or so many of this machine's. Empty if they said nothing."""
    if vendor_gb is not None and name is not None:
        raise InputError("Give the card by its name or by its size, not by both.")
    if name is not None or vendor_gb is not None:
        return copies(sized_card(vendor_gb or 0) if name is None else named_card(name), count or 1)
    return own_cards(count) if count else []


def own_cards(count: int | None) -> list[Card]:
    """So many, or all, with the most free memory first."""
    cards = cards_of(visible_gpus())
    if len(cards) < (count or 1):
        raise InputError(f"NVML gives the memory of {plural(len(cards), 'GPU')} here. Name the card.", "--card")
    return sorted(cards, key=lambda card: -card.free_bytes)[:count]


def this_cpu() -> Card:
    total = psutil.virtual_memory().total
    return Card("this machine's CPU", total, total, is_cpu=True)


def orders_of_preference(cards: list[Card]) -> list[list[Card]]:
    """Two orders to try: idle cards first, then those with the most free memory.

    Differences under 1 GiB are ignored.
    """
    roomiest = sorted(cards, key=lambda card: (-round(card.free_bytes / GIB), card.index))
    return [sorted(roomiest, key=lambda card: card.is_busy), roomiest]


def describe_cards(cards: list[Card]) -> str:
    counts = Counter(card.name for card in cards)
    return cards[0].name if cards[0].is_cpu else " and ".join(f"{count} × {name}" for name, count in counts.items())
