"""What each way of speculating adds to a target's memory."""

from dataclasses import dataclass
from math import prod

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.common.fields import SIZES
from dflash_core.pair.pair import Pair
from dflash_core.plan.caches import AttentionCache, layer_cache
from dflash_core.plan.weights import loaded_bytes, stated_size
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target
from dflash_core.workload.contender import Contender
from dflash_core.workload.request import Method

LARGEST_PARALLEL_SIZE = 16


@dataclass(frozen=True)
class SpeculatorMemory:
    method: Method
    checkpoint: Checkpoint | None = None
    caches: tuple[AttentionCache, ...] = ()
    config: Config | None = None
    """Set for a drafter."""

    beside: tuple["SpeculatorMemory", ...] = ()
    """The others that stay loaded while it runs."""

    @property
    def taps(self) -> int:
        return len(self.config["target_layer_ids"] or ()) if self.config else int(self.method.is_in_target)

    def weights_bytes(self, value_bytes: int) -> int:
        """The drafter's weights. An MTP head's weights are counted with the target instead."""
        if self.checkpoint and self.checkpoint.headers:
            return sum(loaded_bytes(tensor, value_bytes) for tensor in self.checkpoint.tensors)
        shapes = self.config.family.expected_shapes(self.config.stated.values, self.taps) if self.config else {}
        return sum(map(prod, shapes.values())) * value_bytes


def drafter_memory(pair: Pair, config: Config) -> SpeculatorMemory:
    if missing := [
        name for name in (*SIZES, "layer_types", "block_size") if name in config.stated.fields and not config[name]
    ]:
        raise InputError(f"Memory cannot be planned while the config lacks {missing[0]}.")
    caches = tuple(
        AttentionCache(
            config["num_key_value_heads"], 2 * config["head_dim"], config["sliding_window"] if kind == SLIDING else None
        )
        for kind in config["layer_types"]
    )
    return SpeculatorMemory(Method(config.family.method), pair.drafter.checkpoint, caches, config)


def contender_memory(contender: Contender) -> SpeculatorMemory:
    """An MTP layer caches as much as a full-attention layer of the target."""
    if contender.drafter:
        return drafter_memory(*contender.drafter)
    layer, count = layer_cache(contender.target, FULL), contender.target.mtp_layers * contender.method.is_in_target
    return SpeculatorMemory(contender.method, caches=(layer,) * count if isinstance(layer, AttentionCache) else ())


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
