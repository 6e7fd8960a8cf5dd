"""What a plan is asked, and what an engine's arithmetic answers."""

import math
from dataclasses import dataclass

from pydantic import Field

from dflash_core.hardware.cards import Card
from dflash_core.hardware.plan.caches import LayerCache
from dflash_core.hardware.plan.methods import SpeculatorMemory
from dflash_core.hardware.plan.weights import TargetWeights
from dflash_core.limits import MAX_DRAFTS, MAX_TREE_BUDGET
from dflash_core.runs.request import Dtype, ServerOptions
from dflash_core.target.target import Target

USUAL_CONTEXT_LENGTH = 4096
MOST_REQUESTS = 100_000
TARGET_WEIGHTS, DRAFTER_WEIGHTS = "target_weights", "drafter_weights"
CACHES, STATES, ALLOWANCE = "caches", "recurrent_states", "allowance"
PART_LABELS = {
    TARGET_WEIGHTS: "Target weights",
    DRAFTER_WEIGHTS: "Drafter weights",
    CACHES: "Keys and values",
    STATES: "Recurrent states",
    ALLOWANCE: "Engine's allowance",
}


class Setting(ServerOptions, frozen=True):
    context_length: int = Field(ge=1, le=100_000_000)
    concurrency: int = Field(default=1, ge=1, le=MOST_REQUESTS)
    drafts: int = Field(ge=1, le=MAX_DRAFTS)
    tree_budget: int = Field(default=0, ge=0, le=MAX_TREE_BUDGET)
    dtype: Dtype = "auto"
    method: str = "dflash"
    """The servers' name for the method."""
    request_tokens: int | None = None
    """What an average request holds, where the prompts are known. Otherwise each fills the context."""
    prompt_tokens: int | None = None
    """The longest prompt, where the prompts are known."""
    is_tracing: bool = False
    """The built-in engine records a trace: `concurrency` sequences share the context."""
    extracted_layers: int = 0
    """vLLM records a trace: it keeps so many layers' outputs in its cache."""

    @property
    def request_limit(self) -> int:
        return self.max_sequences or self.concurrency

    @property
    def running(self) -> int:
        return min(self.concurrency, self.request_limit)

    @property
    def usual_tokens(self) -> int:
        return min(self.context_length, self.request_tokens or self.context_length)

    def value_bytes(self, card: Card) -> int:
        return 4 if self.dtype == "float32" or (self.dtype == "auto" and card.is_cpu) else 2

    def kv_value_bytes(self, card: Card) -> int:
        """In vLLM and SGLang."""
        return {"auto": self.value_bytes(card), "bfloat16": 2}.get(self.kv_cache_dtype, 1)


@dataclass(frozen=True)
class Models:
    target: Target
    weights: TargetWeights
    caches: tuple[LayerCache, ...]
    speculator: SpeculatorMemory

    def drafter_bytes(self, value_bytes: int) -> int:
        """The weights of all that speculates and is loaded at once."""
        loaded = (self.speculator, *self.speculator.beside)
        return sum(self.weights.mtp if each.is_in_target else each.weights_bytes(value_bytes) for each in loaded)


@dataclass(frozen=True)
class Allocation:
    """An engine's use of memory. Bytes are summed over all its cards."""

    cards: list[Card]
    parts: dict[str, int]
    usable_bytes: int
    fits: bool
    memory_share: float | None = None
    """What a server is told to take."""
    layers_per_gpu: tuple[int, ...] = ()
    """Where the built-in engine puts the target's layers."""

    @property
    def need_bytes(self) -> int:
        return sum(self.parts.values())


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
