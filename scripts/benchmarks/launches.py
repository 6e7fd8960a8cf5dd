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

from dflash_core.decode.fixed.state import FixedState
from dflash_core.decode.target import TargetModel, TargetState
from scripts.qwen27b import CONFIG, real_sized_target, steps_to_compare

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
    """Of each kind of step, with its rollback, beyond the caches: by our own pass, and by transformers'."""
    taps = tuple(tap for tap in CONFIG.spec.target_layer_ids if tap < len(target.layers))
    prompt, capacity = torch.zeros(context_tokens, dtype=torch.long, device=target.device), context_tokens + 256
    own, theirs, found = FixedState(target, capacity), TargetState(target, capacity, taps), {}
    own.prefill(prompt, taps)
    theirs.prefill(prompt)
    for name, (tree, path) in steps_to_compare(target.device).items():
        theirs.taps, nodes = () if name == "plain" else taps, torch.tensor(path, device=target.device)
        with Meter() as meter:  # The logits and taps stay alive through the rollback, as they do in the decoder.
            scores = own.score(tree, theirs.taps, capacity)
            own.keep(tree, nodes)
        found[name] = Cost(meter.operations, meter.peak_bytes)
        with Meter() as meter:
            scores = theirs.score(tree)
            theirs.keep(path)
        found[f"{name}, by transformers' pass"] = Cost(meter.operations, meter.peak_bytes)
        del scores
    stock = DynamicCache(config=target.model.config)
    target.forward(torch.zeros(8, dtype=torch.long), stock, ())
    with Meter() as meter:
        target.forward(torch.zeros(1, dtype=torch.long, device=target.device), stock, ())
    return found | {"plain, by transformers alone": Cost(meter.operations, meter.peak_bytes)}


def described(found: dict[str, Cost]) -> dict[str, str]:
    return {
        name: f"{cost.operations:,} operations, {cost.operations / found['plain'].operations:.2f} times a plain "
        f"step's; {cost.peak_bytes / 1e9:.2f} GB at its peak"
        for name, cost in found.items()
    }


if __name__ == "__main__":
    for name, text in described(costs(real_sized_target("meta"))).items():
        print(f"{name}: {text}")
