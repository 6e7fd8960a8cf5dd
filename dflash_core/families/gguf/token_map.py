"""`d2t`, which maps the rows of a drafter's own head to token ids. PyTorch engines store offsets, and GGUF the ids."""

import struct

from dflash_core.checkpoint.listing import Checkpoint

MAX_ROWS = 2_000_000
_CODES = {"I64": "q", "I32": "i"}


def stored_map(checkpoint: Checkpoint, stored_name: str = "d2t") -> list[int] | None:
    """None if there is none, or its values are not at hand."""
    tensor = next((tensor for tensor in checkpoint.tensors if tensor.name == stored_name), None)
    if tensor is None or tensor.dtype not in _CODES or tensor.elements > MAX_ROWS:
        return None
    data = checkpoint.files.read(*checkpoint.place_of(tensor), tensor.size_bytes)
    is_whole = len(data) == tensor.size_bytes
    return list(struct.unpack(f"<{tensor.elements}{_CODES[tensor.dtype]}", data)) if is_whole else None


def are_token_ids(values: list[int], vocab_size: int) -> bool:
    return len(set(values)) == len(values) and all(0 <= value < vocab_size for value in values)


def ids_of_offsets(offsets: list[int]) -> list[int]:
    return [row + offset for row, offset in enumerate(offsets)]


def gguf_offsets(checkpoint: Checkpoint) -> list[int]:
    """A GGUF's map as offsets. Ids never repeat, so a map that does already holds offsets."""
    values = stored_map(checkpoint) or []
    return values if len(set(values)) < len(values) else [value - row for row, value in enumerate(values)]
