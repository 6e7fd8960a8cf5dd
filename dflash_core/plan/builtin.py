"""The built-in engine's memory, and which of the target's layers go on which card."""

from itertools import accumulate

from dflash_core.plan.caches import AttentionCache, LayerCache, RecurrentCache
from dflash_core.plan.cards import Card, orders_of_preference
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

ALLOWANCE_BYTES = 1_000_000_000
"""On each card, for the CUDA context and the allocator's slack. Activations are counted on top of it."""
TRACE_BATCH_TOKENS = 4096


def builtin(models: Models, setting: Setting, cards: list[Card]) -> Allocation:
    """On the fewest cards that hold it, or else on all of them."""
    for count in range(1, len(cards) + 1):
        for order in orders_of_preference(cards):
            if (allocation := _on(models, setting, order[:count])).fits:
                return allocation
    return allocation


def _on(models: Models, setting: Setting, cards: list[Card]) -> Allocation:
    """The first card has the drafter and all that it borrows. The layers then fill the cards in turn."""
    value_bytes, weights = setting.value_bytes(cards[0]), models.weights

    def cache_bytes(layer: LayerCache) -> int:
        if isinstance(layer, AttentionCache):  # A sliding layer keeps every position too.
            return (setting.context_length + setting.tree_budget) * layer.values_per_token() * value_bytes
        # Taking the states over from the prefill holds them twice.
        return layer.size_bytes(4, value_bytes) * (setting.concurrency + 1 if setting.is_tracing else 2)

    is_hybrid = any(isinstance(layer, RecurrentCache) for layer in models.caches)
    outside = weights.outside_layers + (0 if is_hybrid else weights.vision)  # A hybrid loads as its text model.
    drafter = models.speculator.weights_bytes(value_bytes)
    drafter_cache = sum(map(cache_bytes, models.speculator.caches))
    allowance = ALLOWANCE_BYTES + activation_bytes(models, setting, value_bytes)
    states = sum(cache_bytes(layer) for layer in models.caches if isinstance(layer, RecurrentCache))
    parts = {
        TARGET_WEIGHTS: sum(weights.layers) + outside,
        DRAFTER_WEIGHTS: drafter,
        CACHES: sum(map(cache_bytes, models.caches)) - states + drafter_cache,
        STATES: states,
        ALLOWANCE: allowance * len(cards),
    }
    rooms = [card.free_bytes - allowance for card in cards]
    rooms[0] -= outside + drafter + drafter_cache
    left = [size + cache_bytes(layer) for size, layer in zip(weights.layers, models.caches, strict=True)]
    counts = []
    for room in rooms:
        counts.append(sum(total <= room for total in accumulate(left)))
        left = left[counts[-1] :]
    fits, usable = not left and rooms[0] >= 0, sum(card.free_bytes for card in cards)
    return Allocation(cards, parts, usable, fits, layers_per_gpu=tuple(counts) if fits else ())


def activation_bytes(models: Models, setting: Setting, value_bytes: int) -> int:
    """The larger of a prefill's, which takes the whole prompt in one pass, and a verify step's."""
    target = models.target
    experts = target.text_config.get("num_experts_per_tok")
    routed = (target.moe_intermediate_size or 0) + target.hidden_size
    mlp = routed * experts if target.num_experts and type(experts) is int else target.intermediate_size or 0
    recurrent = [layer for layer in models.caches if isinstance(layer, RecurrentCache)]
    channels = max((layer.conv_channels for layer in recurrent), default=0)
    # For each token: the widest sublayer, the residual stream and its norms, and the taps before and after joining.
    # Without flash-linear-attention, a hybrid's prefill holds about ten float32 copies of its projections.
    widest = max(3 * mlp * value_bytes, 10 * channels * 4)
    token = widest + (8 + 2 * models.speculator.taps) * target.hidden_size * value_bytes
    prefill = min(setting.context_length, setting.prompt_tokens or setting.context_length) * token
    if setting.is_tracing:
        every_layer = target.num_hidden_layers * target.hidden_size * value_bytes
        return prefill + min(setting.context_length, TRACE_BATCH_TOKENS) * every_layer
    # For each node: logits, what every recurrent layer keeps until the rollback, and one layer's node-by-node terms.
    nodes = 1 + max(setting.drafts, setting.tree_budget)
    pending = (len(recurrent) * 3 * channels + channels // 12 * nodes) * 4
    return max(prefill, nodes * (token + 3 * target.vocab_size * 4 + pending))
