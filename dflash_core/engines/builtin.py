"""The built-in engine: what it loads and its memory. `decode/` has the decoder, which only a worker imports."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.model_folder import why_no_model_folder
from dflash_core.config.config import Config
from dflash_core.engines.engine import Engine
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.families.mtp.head import bundled_dspark_drafts
from dflash_core.families.mtp.rules import review_head
from dflash_core.finding import errors, said
from dflash_core.hardware.cards import Card, orders_of_preference
from dflash_core.hardware.plan.caches import AttentionCache, LayerCache, RecurrentCache
from dflash_core.hardware.plan.setting import (
    ALLOWANCE,
    CACHES,
    DRAFTER_WEIGHTS,
    STATES,
    TARGET_WEIGHTS,
    Allocation,
    Models,
    Setting,
)
from dflash_core.limits import PASS_TOKENS
from dflash_core.pair.pair import Pair
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_modelled, require_no_errors
from dflash_core.runs.contender import Contender
from dflash_core.target.quantisation import QuantisationError, require_known_quantisation
from dflash_core.target.target import Target, read_target

ALLOWANCE_BYTES = 1_000_000_000
"""Reserved on each card for the CUDA context and fragmentation. Activations are counted separately."""


class Builtin(Engine):
    name, label = "torch", "Built-in"
    splits_by_layer = True
    description = "Our own PyTorch decoder, one request at a time, beside plain decoding of the same prompts."
    command_note = "The built-in engine serves nothing: this measures it, one request at a time."

    def __init__(self, alternatives: Sequence[ServerEngine]) -> None:
        """`alternatives` are the engines to suggest for a target that this one cannot run."""
        self.alternatives = alternatives

    def require_target(self, target: Checkpoint) -> None:
        self._require_runnable(read_target(target))

    def _require_runnable(self, target: Target) -> None:
        if reason := why_no_model_folder(target.checkpoint):
            raise InputError(reason)
        with self.suggesting_alternatives():
            require_known_quantisation(target)
        can_roll_back = not (target.recurrent_layers and target.model_type) or target.model_type.startswith("qwen3_5")
        if not can_roll_back and not self.uses_traces:  # Recording a trace never undoes a token.
            others = " or ".join(
                e.label for e in self.alternatives if e.loader.weight_format == target.checkpoint.format
            )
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
            others = " or ".join(e.label for e in self.alternatives if error.method in e.loader.quantisations)
            advice = f"Benchmark it on {others}, or use" if others else "Use"
            tracing = " vLLM can also record its trace." if self.uses_traces and "vLLM" in others else ""
            raise InputError(f"{error} {advice} the unquantised target.{tracing}") from None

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

    def command(self, target: Target, drafter_folder: str | None, setting: Setting) -> list[str]:
        options = {"--drafts": setting.drafts, "--tree-budget": setting.tree_budget, "--dtype": setting.dtype}
        flags = [word for flag, value in options.items() if value not in (0, "auto") for word in (flag, str(value))]
        contender = [drafter_folder] if drafter_folder else ["--method", setting.method]
        return ["dflash-lens", "bench", *contender, "--target", target.checkpoint.location, *flags]

    def require_drafter(self, pair: Pair, config: Config) -> None:
        findings = review_config(pair, config)
        require_modelled(pair, config)
        require_no_errors(findings, pair)

    def why_not(self, contender: Contender) -> str | None:
        """It reads a head from its tensors alone, so no fault of the target's config or index stops it."""
        head, name = contender.head, (contender.files or contender.target.checkpoint).name
        if head is None:
            is_inside = contender.method.has_file and not contender.drafter
            return f"The built-in engine cannot run the drafter inside {name}. Use a server." if is_inside else None
        if not head.layers or bundled_dspark_drafts(head.target):
            return said(errors(review_head(head))[:1])
        cause = head.why_not_built_in
        return cause and f"The built-in engine cannot run the MTP head of {name}: {cause}. Use a server."


class Replay(Builtin):
    """What it says of targets and memory holds for a trace that the built-in engine records."""

    name, label = "replay", "Replay"
    description = "Acceptance only, from a recording of the target's answers. The target loads only once."
    uses_traces = True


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
    drafter_cache = sum(
        cache_bytes(layer) for each in (models.speculator, *models.speculator.beside) for layer in each.caches
    )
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
    """Peak activation memory: that of a verify step, or of a prefill, which in live decoding is one pass."""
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
    if setting.is_tracing:  # A pass keeps every layer's output, before and after joining, and has a mask.
        every_layer = 2 * target.num_hidden_layers * target.hidden_size * value_bytes
        return min(setting.context_length, PASS_TOKENS) * (token + every_layer + setting.context_length * value_bytes)
    prefill = min(setting.context_length, setting.prompt_tokens or setting.context_length) * token
    # For each node: logits, what every recurrent layer keeps until the rollback, and one layer's node-by-node terms.
    nodes = 1 + max(setting.drafts, setting.tree_budget)
    pending = (len(recurrent) * 3 * channels + channels // 12 * nodes) * 4
    return max(prefill, nodes * (token + 3 * target.vocab_size * 4 + pending))
