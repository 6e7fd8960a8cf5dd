"""Operations and memory of the target's step at Qwen3.6-27B's sizes, on the meta device. Counts, not times.

python -m scripts.benchmarks.launches

Eager decoding on a GPU is bound by how many operations it launches. Views launch nothing, and are not counted.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache

from dflash_core.decode.target import TargetModel, TargetState
from scripts.qwen27b import CONFIG, real_sized_target, steps_to_compare, take_step

CONTEXT_TOKENS = 4096


class Meter(TorchDispatchMode):
    """Counts the operations within it, and the most memory that their results held at one time."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations = self.live_bytes = self.peak_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = {id(x.untyped_storage()) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        made = [x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)]
        new = [storage for storage in made if id(storage) not in given]
        self.operations += bool(new) or func._schema.is_mutable
        for storage in new:
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size_bytes: int) -> None:
        self.live_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


@dataclass(frozen=True)
class Cost:
    operations: int
    peak_bytes: int


@torch.no_grad()  # Under inference_mode, an operation made of several would be counted as one.
def costs(target: TargetModel, context_tokens: int = CONTEXT_TOKENS) -> dict[str, Cost]:
    """Of the prefill with the caches that it makes, and of each kind of step, with its rollback, beyond the caches."""
    taps = tuple(tap for tap in CONFIG.spec.target_layer_ids if tap < len(target.layers))
    state, found = TargetState(target, context_tokens + 256, taps), {}
    with Meter() as meter:
        state.prefill(torch.zeros(context_tokens, dtype=torch.long, device=target.device))
    found["prefill"] = Cost(meter.operations, meter.peak_bytes)
    for name, (tree, path) in steps_to_compare(target.device).items():
        state.taps = () if name == "plain" else taps
        with Meter() as meter:
            take_step(state, tree, path)
        found[name] = Cost(meter.operations, meter.peak_bytes)
    stock = DynamicCache(config=target.model.config)
    target.forward(torch.zeros(8, dtype=torch.long), stock, ())
    with Meter() as meter:
        target.forward(torch.zeros(1, dtype=torch.long, device=target.device), stock, ())
    return found | {"transformers' plain": Cost(meter.operations, meter.peak_bytes)}


def described(found: dict[str, Cost]) -> dict[str, str]:
    return {
        name: f"{cost.operations:,} operations, {cost.operations / found['plain'].operations:.2f} times a plain "
        f"step's; {cost.peak_bytes / 1e9:.2f} GB at its peak"
        for name, cost in found.items()
    }


if __name__ == "__main__":
    for name, text in described(costs(real_sized_target("meta"))).items():
        print(f"{name}: {text}")
