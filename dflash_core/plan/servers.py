"""How vLLM 0.33 and SGLang 0.5.23 size their memory with prefix caching off, as read in their source."""

import math
from collections import Counter
from collections.abc import Callable

from dflash_core.plan.caches import AttentionCache, LayerCache, RecurrentCache
from dflash_core.plan.cards import GIB, Card, orders_of_preference
from dflash_core.plan.setting import (
    ALLOWANCE,
    CACHES,
    DRAFTER_WEIGHTS,
    STATES,
    TARGET_WEIGHTS,
    Allocation,
    Models,
    Setting,
)
from dflash_core.workload.request import Method

CUDA_CONTEXT_BYTES = 1_000_000_000

VLLM_SHARE = 0.92  # Its own default.
VLLM_ALLOWANCE_BYTES = 3_000_000_000
"""On each card, for the CUDA context, activations and graphs, which vLLM takes out of its share."""
VLLM_BLOCK_TOKENS = 16
VLLM_BATCHES_IN_FLIGHT = 2

SGLANG_RESERVES_GIB = {20: 4, 60: 7, math.inf: 10}
"""SGLang's activations and graphs live outside its share. About the least that it leaves for them, by card size."""
SGLANG_MOST_SHARE = 0.88


def vllm(models: Models, setting: Setting, cards: list[Card]) -> Allocation:
    def on(chosen: list[Card]) -> Allocation:
        # Its share is of the whole card, and it refuses to start unless that much is free.
        free_share = min((card.free_bytes - CUDA_CONTEXT_BYTES) / card.total_bytes for card in chosen)
        share = setting.memory_share or _hundredths(min(VLLM_SHARE, free_share))
        usable = min(min(int(share * card.total_bytes), card.free_bytes) for card in chosen)
        is_free = all(share * card.total_bytes <= card.free_bytes for card in chosen)
        longest = vllm_request_bytes(models, setting, chosen[0], setting.context_length)
        usual = vllm_request_bytes(models, setting, chosen[0], setting.usual_tokens)
        # It must have room for one request of the whole context, and otherwise hands out pages as requests grow.
        caches, states = max(longest, (usual[0] * setting.running, usual[1] * setting.running), key=sum)
        each_card = {CACHES: caches, STATES: states, ALLOWANCE: VLLM_ALLOWANCE_BYTES}
        return _allocation(models, setting, chosen, each_card, usable, share, is_free)

    return _on_preferred_cards(on, setting, cards)


def vllm_request_bytes(models: Models, setting: Setting, card: Card, tokens: int) -> tuple[int, int]:
    """On each card, one request's keys and values, and its recurrent states.

    All layers share one pool of equal pages. On a hybrid a page is made large enough for one layer's state, and a
    request takes one such page for each position of a block.
    """
    gpus, value_bytes = setting.tensor_parallel_size, setting.value_bytes(card)
    layers = Counter([*models.caches, *models.speculator.caches])

    def token_bytes(layer: AttentionCache) -> int:
        return layer.values_per_token(gpus) * setting.kv_value_bytes(card)

    attention = [layer for layer in layers if isinstance(layer, AttentionCache)]
    block_tokens = VLLM_BLOCK_TOKENS
    for layer in layers:
        if isinstance(layer, RecurrentCache):
            state = layer.size_bytes(layer.stated_value_bytes or value_bytes, value_bytes, setting.drafts) / gpus
            block_tokens = VLLM_BLOCK_TOKENS * math.ceil(state / (VLLM_BLOCK_TOKENS * token_bytes(attention[0])))
    page_bytes = block_tokens * max(map(token_bytes, attention))

    def pages(layer: LayerCache) -> int:
        if isinstance(layer, RecurrentCache):
            return 1 + setting.drafts
        per_page = (
            block_tokens if page_bytes % (block_tokens * token_bytes(layer)) else page_bytes // token_bytes(layer)
        )
        if not layer.window:
            return math.ceil(tokens / per_page)
        in_flight = VLLM_BATCHES_IN_FLIGHT * (setting.max_batched_tokens or _vllm_batch_tokens(card))
        return math.ceil(min(tokens, layer.window - 1 + in_flight) / per_page) + 1

    # Each kind of layer is padded to whole groups, of the size of the rarest kind unless the commonest is near that.
    fewest, most = min(layers.values()), max(layers.values())
    group = most if most < 1.5 * fewest else fewest
    sizes = {layer: math.ceil(count / group) * group * pages(layer) * page_bytes for layer, count in layers.items()}
    caches = sum(sizes[layer] for layer in attention)
    return caches, sum(sizes.values()) - caches


def _vllm_batch_tokens(card: Card) -> int:
    is_large = card.total_bytes >= 70 * GIB and not any(name in card.name for name in ("A100", "GB10", "Spark"))
    return 16384 if card.total_bytes >= 160 * GIB else 8192 if is_large else 2048


def sglang(models: Models, setting: Setting, cards: list[Card]) -> Allocation:
    def on(chosen: list[Card]) -> Allocation:
        # Its share is of what is free when it starts.
        free = min(card.free_bytes for card in chosen)
        reserve = next(gib * GIB for under, gib in SGLANG_RESERVES_GIB.items() if chosen[0].total_bytes < under * GIB)
        share = setting.memory_share or _hundredths(min(SGLANG_MOST_SHARE, 1 - reserve / max(1, free)))
        gpus, caches, states = setting.tensor_parallel_size, 0, 0
        tokens = max(setting.context_length, setting.running * setting.usual_tokens)
        # States are set aside at the start for the request limit and one more: each has its own, and a block's.
        slots = (setting.request_limit + 1) * (1 + 1 + setting.drafts)
        for layer in (*models.caches, *models.speculator.caches):
            if isinstance(layer, RecurrentCache):
                states += slots * layer.size_bytes(layer.stated_value_bytes or 4, 2) // gpus
            else:  # A window saves little or nothing there.
                caches += tokens * layer.values_per_token(gpus) * setting.kv_value_bytes(chosen[0])
        each_card = {CACHES: caches, STATES: states, ALLOWANCE: CUDA_CONTEXT_BYTES}
        return _allocation(models, setting, chosen, each_card, int(share * free), share)

    return _on_preferred_cards(on, setting, cards)


def _hundredths(share: float) -> float:
    return max(1, math.floor(round(100 * share, 6))) / 100


def _on_preferred_cards(on: Callable[[list[Card]], Allocation], setting: Setting, cards: list[Card]) -> Allocation:
    tried = [on(order[: setting.tensor_parallel_size]) for order in orders_of_preference(cards)]
    return next((allocation for allocation in tried if allocation.fits), tried[-1])


def _allocation(
    models: Models,
    setting: Setting,
    cards: list[Card],
    each_card: dict[str, int],
    usable_each: int,
    share: float,
    can_start: bool = True,
) -> Allocation:
    weights, speculator = models.weights, models.speculator
    parts = {
        TARGET_WEIGHTS: sum(weights.layers) + weights.outside_layers + weights.vision,
        DRAFTER_WEIGHTS: weights.mtp
        if speculator.method is Method.MTP
        else speculator.weights_bytes(setting.value_bytes(cards[0])),
    } | {name: size * setting.tensor_parallel_size for name, size in each_card.items()}
    usable = usable_each * len(cards)
    return Allocation(cards, parts, usable, can_start and sum(parts.values()) <= usable, memory_share=share)
