"""What each way of speculating adds to a target's memory."""

from dataclasses import dataclass
from math import prod

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.common.fields import SIZES
from dflash_core.families.dflash.tensors import expected_shapes
from dflash_core.pair.pair import Pair
from dflash_core.plan.caches import AttentionCache, layer_cache
from dflash_core.plan.weights import loaded_bytes, stated_size
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target
from dflash_core.workload.request import Method

LARGEST_PARALLEL_SIZE = 16


@dataclass(frozen=True)
class SpeculatorMemory:
    method: Method
    checkpoint: Checkpoint | None = None
    caches: tuple[AttentionCache, ...] = ()
    config: Config | None = None
    """Set for a DFlash drafter."""

    @property
    def taps(self) -> int:
        return len(self.config["target_layer_ids"] or ()) if self.config else 0

    def weights_bytes(self, value_bytes: int) -> int:
        """The drafter's weights. An MTP head's weights are counted with the target instead."""
        if self.checkpoint and self.checkpoint.headers:
            return sum(loaded_bytes(tensor, value_bytes) for tensor in self.checkpoint.tensors)
        shapes = expected_shapes(self.config.stated.values, self.taps) if self.config else {}
        return sum(map(prod, shapes.values())) * value_bytes


def dflash(pair: Pair, config: Config) -> SpeculatorMemory:
    if missing := [name for name in (*SIZES, "layer_types", "block_size") if not config[name]]:
        raise InputError(f"Memory cannot be planned while the config lacks {missing[0]}.")
    caches = tuple(
        AttentionCache(
            config["num_key_value_heads"], 2 * config["head_dim"], config["sliding_window"] if kind == SLIDING else None
        )
        for kind in config["layer_types"]
    )
    return SpeculatorMemory(Method.DFLASH, pair.drafter.checkpoint, caches, config)


def other_method(method: Method, target: Target, eagle3: Checkpoint | None) -> SpeculatorMemory:
    """An MTP layer caches as much as a full-attention layer of the target.

    EAGLE-3's one layer is assumed to as well.
    """
    layer, count = layer_cache(target, FULL), {Method.MTP: target.mtp_layers, Method.EAGLE3: 1}.get(method, 0)
    caches = (layer,) * count if isinstance(layer, AttentionCache) else ()
    return SpeculatorMemory(method, eagle3 if method is Method.EAGLE3 else None, caches)


def parallel_sizes(target: Target, config: Config) -> list[int]:
    """The tensor-parallel sizes that divide the query heads and MLPs, and that divide or are a multiple of the KV
    heads.
    """
    split = [config["num_attention_heads"], config["intermediate_size"], target.num_attention_heads]
    split += [stated_size(target, "linear_num_key_heads"), stated_size(target, "linear_num_value_heads")]
    split += [None if target.num_experts else target.intermediate_size]
    shared = [config["num_key_value_heads"], target.num_key_value_heads]
    return [
        size
        for size in range(1, LARGEST_PARALLEL_SIZE + 1)
        if all(count % size == 0 for count in split if count)
        and all(count % size == 0 or size % count == 0 for count in shared if count)
    ]
