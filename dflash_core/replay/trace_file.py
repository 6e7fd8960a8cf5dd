"""One prompt's part of a trace: a safetensors file of its tokens and layers, written and read in pieces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.decode.steps import non_finite
from dflash_core.decode.stored_tensors import TORCH_TYPES
from dflash_core.errors import ActivationError
from dflash_core.export.merged_weights import header_bytes
from dflash_core.limits import PASS_TOKENS

WHOLE = slice(None)


@dataclass(frozen=True, eq=False)
class TracedPrompt:
    """One prompt and its answer. No draft reads the last token's outputs, so they may be zeros."""

    index: int
    path: Path
    device: torch.device
    tokens: Tensor  # [prompt + answer]
    prompt_length: int
    layers: frozenset[int]
    dtype: torch.dtype | None = None
    """What its outputs are read as. A server may have written another."""
    traced_by: str | None = None

    @property
    def following(self) -> Tensor:
        """The token after each position. The last position's is a placeholder that no draft reads."""
        return self.tokens.roll(-1)

    def outputs(self, layers: Sequence[int], positions: slice = WHOLE) -> Tensor:
        """[positions, len(layers) * hidden]."""
        with safe_open(self.path, "pt") as file:
            parts = [file.get_slice(f"layer.{layer}")[positions] for layer in layers]
            return torch.cat(parts, dim=-1).to(self.device, self.dtype)

    def pieces(self, layers: Sequence[int]) -> Iterator[Tensor]:
        """All of `outputs`, a few positions at a time."""
        for start in range(0, len(self.tokens), PASS_TOKENS):
            yield self.outputs(layers, slice(start, start + PASS_TOKENS))


def read_traced(index: int, path: Path, device: torch.device, dtype: torch.dtype) -> TracedPrompt:
    with safe_open(path, "pt") as file:
        layers = frozenset(int(key.removeprefix("layer.")) for key in file.keys() if key != "tokens")  # noqa: SIM118
        tokens, metadata = file.get_tensor("tokens").to(device, copy=True), file.metadata()
    length = int(metadata["prompt_length"])
    return TracedPrompt(index, path, device, tokens, length, layers, dtype, metadata.get("traced_by"))


@dataclass(frozen=True)
class States:
    """A source's outputs for one sequence, at every position but the last."""

    layers: Sequence[int]
    hidden_size: int
    dtype: torch.dtype
    pieces: Iterable[Tensor]  # Each [positions, layers, hidden], on the CPU.


def piece_tokens(layers: int) -> int:
    """So that a piece with every layer is no larger than one with a drafter's taps."""
    return max(1, PASS_TOKENS * 8 // max(8, layers))


def _tensors(length: int, states: States, kept: frozenset[int]) -> list[TensorInfo]:
    name = next(name for name, dtype in TORCH_TYPES.items() if dtype == states.dtype)
    layers = [TensorInfo(f"layer.{each}", name, (length, states.hidden_size)) for each in states.layers if each in kept]
    return [TensorInfo("tokens", "I64", (length,)), *layers]


def traced_bytes(length: int, states: States, kept: frozenset[int], metadata: dict[str, str]) -> int:
    """The size of the file that `write_traced` writes."""
    tensors = _tensors(length, states, kept)
    return len(header_bytes(tensors, metadata)) + sum(tensor.size_bytes for tensor in tensors)


def write_traced(path: Path, tokens: list[int], states: States, kept: frozenset[int], metadata: dict[str, str]) -> None:
    """With those layers of `states` that are `kept`."""
    places = [place for place, layer in enumerate(states.layers) if layer in kept]
    row_bytes, done = states.hidden_size * states.dtype.itemsize, 0
    with path.open("wb") as file:
        file.write(header_bytes(_tensors(len(tokens), states, kept), metadata))
        file.write(as_bytes(torch.tensor(tokens, device="cpu")))
        first = file.tell()
        file.truncate(first + len(places) * len(tokens) * row_bytes)
        for piece in states.pieces if places else ():
            if not torch.stack(piece.aminmax()).isfinite().all():
                raise ActivationError(non_finite("target", states.dtype))
            for number, place in enumerate(places):
                file.seek(first + (number * len(tokens) + done) * row_bytes)
                file.write(as_bytes(piece[:, place]))
            done += len(piece)


def as_bytes(tensor: Tensor) -> memoryview:
    return tensor.contiguous().flatten().view(torch.uint8).numpy().data
