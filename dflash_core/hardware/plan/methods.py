"""What each way of speculating adds to a target's memory."""

from dataclasses import dataclass
from math import prod

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.base.fields import SIZES
from dflash_core.hardware.plan.caches import AttentionCache, layer_cache
from dflash_core.hardware.plan.weights import loaded_bytes, stated_size
from dflash_core.pair.pair import Pair
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import Method
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target

LARGEST_PARALLEL_SIZE = 16


@dataclass(frozen=True)
class SpeculatorMemory:
    method: Method
    checkpoint: Checkpoint | None = None
    caches: tuple[AttentionCache, ...] = ()
    config: Config | None = None
    """Set for a drafter."""

    is_in_target: bool = False
    """Its weights are those that the target holds beside its own."""
    beside: tuple["SpeculatorMemory", ...] = ()
    """The others that stay loaded while it runs."""

    @property
    def taps(self) -> int:
        return len(self.config["target_layer_ids"] or ()) if self.config else int(self.method is Method.MTP)

    def weights_bytes(self, value_bytes: int) -> int:
        """Of files of its own."""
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
    """An MTP layer caches as much as a full-attention layer of the target. An assistant reads the target's cache."""
    if contender.drafter:
        return drafter_memory(*contender.drafter)
    head, layer = contender.head, layer_cache(contender.target, FULL)
    caches = (layer,) * head.layers if head and not head.is_assistant and isinstance(layer, AttentionCache) else ()
    is_in_target = contender.files is None and contender.method is not Method.NGRAM
    return SpeculatorMemory(contender.method, contender.files, caches, is_in_target=is_in_target)


def parallel_sizes(target: Target, config: Config | None) -> list[int]:
    """The tensor-parallel sizes that divide the query heads and MLPs, and that divide or are a multiple of the KV
    heads.
    """
    own = config.stated if config else dict.fromkeys(SIZES)
    split = [own["num_attention_heads"], own["intermediate_size"], target.num_attention_heads]
    split += [stated_size(target, "linear_num_key_heads"), stated_size(target, "linear_num_value_heads")]
    split += [None if target.num_experts else target.intermediate_size]
    shared = [own["num_key_value_heads"], target.num_key_value_heads]
    return [
        size
        for size in range(1, LARGEST_PARALLEL_SIZE + 1)
        if all(count % size == 0 for count in split if count)
        and all(count % size == 0 or size % count == 0 for count in shared if count)
    ]
