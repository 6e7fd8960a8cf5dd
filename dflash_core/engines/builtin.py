"""The built-in engine: what it loads and its memory. `decode/` has the decoder, which only a worker imports."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.engines.engine import BenchmarkEngine, Engine
from dflash_core.errors import InputError
from dflash_core.limits import TRACE_BATCH_TOKENS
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
from dflash_core.target.quantisation import TRANSFORMERS_METHODS, QuantisationError, require_known_quantisation
from dflash_core.target.target import Target, read_target
from dflash_core.workload.contender import Contender
from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest

ALLOWANCE_BYTES = 1_000_000_000
"""Reserved on each card for the CUDA context and fragmentation. Activations are counted separately."""


class Builtin(BenchmarkEngine):
    name, label = "torch", "Built-in"
    description = "Our own PyTorch decoder, one request at a time, beside plain decoding of the same prompts."
    command_note = "The built-in engine serves nothing: this measures it, one request at a time."
    quantisations = TRANSFORMERS_METHODS

    def __init__(self, alternatives: Sequence[Engine]) -> None:
        """`alternatives` are the engines to suggest for a target that this one cannot run."""
        self.alternatives = alternatives

    def require_target(self, target: Checkpoint) -> None:
        self._require_runnable(read_target(target))

    def _require_runnable(self, target: Target) -> None:
        with self.suggesting_alternatives():
            require_known_quantisation(target)
        can_roll_back = not (target.recurrent_layers and target.model_type) or target.model_type.startswith("qwen3_5")
        if not can_roll_back and not self.uses_traces:  # Recording a trace never undoes a token.
            others = " or ".join(e.label for e in self.alternatives if e.weight_format == target.checkpoint.format)
            raise InputError(
                f"The built-in engine cannot run {target.model_type} targets: it cannot roll their state back after a "
                f"rejected draft. Use {others} for them."
            )

    @contextmanager
    def suggesting_alternatives(self) -> Iterator[None]:
        """Add to a refusal of a quantised target the engines that list its method."""
        try:
            yield
        except QuantisationError as error:
            others = " or ".join(engine.label for engine in self.alternatives if error.method in engine.quantisations)
            advice = f"Benchmark it on {others}, or use" if others else "Use"
            raise InputError(f"{error} {advice} the unquantised target.") from None

    def obstacle(self, target: Target, setting: Setting, cards: list[Card]) -> str | None:
        try:
            self._require_runnable(target)
        except InputError as error:
            return str(error)
        return None

    def allocate(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        """Use the fewest cards that hold the job. If none do, the result is for all of them."""
        for count in range(1, len(cards) + 1):
            for order in orders_of_preference(cards):
                if (allocation := _allocate_on(models, setting, order[:count])).fits:
                    return allocation
        return allocation

    def command(self, target: Target, drafter_folder: str, setting: Setting) -> list[str]:
        options = {"--drafts": setting.drafts, "--tree-budget": setting.tree_budget, "--dtype": setting.dtype}
        flags = [word for flag, value in options.items() if value not in (0, "auto") for word in (flag, str(value))]
        return ["dflash-lens", "bench", drafter_folder, "--target", target.checkpoint.location, *flags]

    def records(self, request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
        from dflash_core.decode.benchmark import decoded_records  # Loads torch.

        with self.suggesting_alternatives():
            yield from decoded_records(request, contenders, reporter)


def _allocate_on(models: Models, setting: Setting, cards: list[Card]) -> Allocation:
    """The first card has the drafter and all that it borrows. The layers then fill the cards in turn."""
    value_bytes, weights = setting.value_bytes(cards[0]), models.weights

    def cache_bytes(layer: LayerCache) -> int:
        if isinstance(layer, AttentionCache):  # A sliding layer keeps every position too.
            return (setting.context_length + setting.tree_budget) * layer.values_per_token() * value_bytes
        # Taking the states over from the prefill holds them twice.
        return layer.size_bytes(4, value_bytes) * (setting.concurrency + 1 if setting.is_tracing else 2)

    is_hybrid = any(isinstance(layer, RecurrentCache) for layer in models.caches)
    outside = weights.outside_layers + (0 if is_hybrid else weights.vision)  # A hybrid loads as its text model.
    drafter = models.drafter_bytes(value_bytes)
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
    """Peak activation memory: that of a prefill, which takes the whole prompt in one pass, or of a verify step."""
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
