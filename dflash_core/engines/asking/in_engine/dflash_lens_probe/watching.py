"""Follows a loader's copies from the checkpoint's tensors into a model's parameters, all on the meta device."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DTYPES = {
    "BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float64, "BOOL": torch.bool,
    "I8": torch.int8, "I16": torch.int16, "I32": torch.int32, "I64": torch.int64, "U8": torch.uint8,
    "F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2,
}  # fmt: skip
FUSED_PARTS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
aten = torch.ops.aten


def storage_of(tensor: Tensor) -> int:
    """Equal for a tensor and all its views."""
    return int(tensor.untyped_storage()._cdata)


class LoadWatcher(TorchDispatchMode):
    def __init__(self, listing: dict[str, tuple[str, list[int]]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tensors = {
            name: torch.empty(shape, dtype=DTYPES[dtype], device="meta") for name, (dtype, shape) in listing.items()
        }
        self.sources = {storage_of(tensor): {name} for name, tensor in self.tensors.items()}
        """For each storage, the checkpoint's tensors that its values come from."""
        self.values_read: dict[str, int] = defaultdict(int)
        self.widest_write: dict[str, int] = defaultdict(int)
        self.written: dict[int, list[range]] = defaultdict(list)
        self.scalar_sources: set[str] = set()
        self.alive: list[Tensor] = []
        """A storage that was freed could pass its number on."""

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return iter(self.tensors.items())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = [each for each in tree_leaves(args) if isinstance(each, Tensor) and each.is_meta]
        sources = {name for each in inputs for name in self.sources.get(storage_of(each), ())}
        if inputs and func is aten.equal.default:  # An engine shares a head that equals the target's. Ours do not.
            return False
        if inputs and func is aten._local_scalar_dense.default:  # A single value is loaded by `fill_(tensor.item())`.
            self.scalar_sources = sources
            return 1
        result = func(*args, **kwargs or {})
        if func is aten.copy_.default and args[0].is_meta:
            self._note_write(args[0], self.sources.get(storage_of(args[1]), set()), args[1].numel())
        elif func is aten.fill_.Scalar and self.scalar_sources:
            self._note_write(args[0], self.scalar_sources, 1)
            self.scalar_sources = set()
        elif isinstance(result, Tensor) and result.is_meta and sources:
            self.sources.setdefault(storage_of(result), sources)
            self.alive.append(result)
        return result

    def _note_write(self, place: Tensor, sources: set[str], count: int) -> None:
        for name in sources:
            self.values_read[name] += count
            self.widest_write[name] = max(self.widest_write[name], count if len(sources) == 1 else 0)
        if sources:
            start = int(place.storage_offset())
            self.written[storage_of(place)].append(range(start, start + place.numel()))
            self.alive.append(place)

    def note_kept(self, tensor: Tensor | None) -> None:
        """For what a loader keeps as an attribute, without a copy."""
        for name in self.sources.get(storage_of(tensor), ()) if tensor is not None else ():
            self.values_read[name] = self.tensors[name].numel()

    def was_loaded(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self.written or storage_of(tensor) in self.sources

    def report(self, model: nn.Module, excused: list[Tensor]) -> dict[str, list[str]]:
        """`excused` are the parameters that the engine fills in another way, or never uses."""
        skipped = set(map(storage_of, excused))
        never_loaded = []
        for name, parameter in model.named_parameters():
            self.note_kept(parameter)
            if parameter.numel() and storage_of(parameter) not in skipped:
                never_loaded += self._missing_parts(model, name, parameter)
        read = {name: (self.values_read[name], tensor.numel()) for name, tensor in self.tensors.items()}
        return {
            "never_loaded": never_loaded,
            "ignored": [name for name, (count, _) in read.items() if not count],
            "cut_short": [name for name, (count, whole) in read.items() if 0 < count < whole],
            "padded": [name for name, source in self.tensors.items() if self.widest_write[name] > source.numel()],
        }

    def _missing_parts(self, model: nn.Module, name: str, parameter: Tensor) -> list[str]:
        if not self.was_loaded(parameter):
            return [name]
        owner = name.rpartition(".")[0]
        module, written = model.get_submodule(owner), set(self.written[storage_of(parameter)])
        parts, widths = FUSED_PARTS.get(owner.rpartition(".")[2], ()), getattr(module, "output_sizes", ())
        if parts and len(parts) == len(widths) and parameter.shape[:1] == (sum(widths),):
            starts = [sum(widths[:place]) * parameter[0].numel() for place in range(len(parts))]
            found = zip(parts, starts, strict=True)
            if missing := [part for part, start in found if not any(start in span for span in written)]:
                return [f"{name} ({part})" for part in missing]
        rows = getattr(module, "org_vocab_size", None)  # The rows after these are padding.
        needed = rows * parameter[0].numel() if rows and parameter.dim() == 2 else parameter.numel()
        return [f"{name} (in part)"] if 0 < sum(map(len, written)) < needed else []
