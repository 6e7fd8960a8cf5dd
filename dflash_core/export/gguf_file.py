"""A drafter as one GGUF file. It is written a piece at a time, so its size does not matter."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.formats.gguf import ALIGNMENT, ARCHITECTURE, padded
from dflash_core.checkpoint.formats.gguf_names import gguf_name
from dflash_core.checkpoint.metadata import Value, ValueType, value_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import converted
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.export.layouts import SOURCE_DTYPES, GgufType
from dflash_core.export.scratch import require_room
from dflash_core.families.base.gguf_layout import RECORDED_CONFIG
from dflash_core.families.gguf.faults import required_type
from dflash_core.families.gguf.rope_factors import ROPE_FACTORS
from dflash_core.families.gguf.row_order import llama_cpp_pieces
from dflash_core.families.gguf.token_map import gguf_offsets, ids_of_offsets, stored_map
from dflash_core.pair.pair import Pair
from dflash_core.target.gguf_config import TOKENS
from dflash_core.target.gguf_tokenizer import tokenizer_values

Q8_0_BLOCK, Q8_0_BITS = 32, 8.5


@dataclass(frozen=True)
class _Planned:
    source: TensorInfo
    written: TensorInfo


def write_gguf(pair: Pair, config: Config, source: Path, path: Path, kind: GgufType | None, progress: Progress) -> None:
    """Without a `kind`, a GGUF's tensors are copied untouched, and any other drafter's keep their precision."""
    planned = _planned(pair, kind)
    total = sum(padded(each.written.size_bytes) for each in planned)
    require_room(path, total)
    factors = config.family.gguf.rope_factors(config.stated, pair.drafter.checkpoint)
    tensors = [each.written for each in planned] + (
        [TensorInfo(ROPE_FACTORS, "F32", (len(factors),))] if factors else []
    )
    write_header(path, _values(pair, config, planned, kind), tensors)
    done = 0
    with path.open("ab") as out:
        for each in planned:
            for piece in _pieces(pair, source, each, config["head_dim"]):
                done += out.write(piece)
                progress(f"Writing {path.name}", done / total)
            out.write(bytes(padded(out.tell()) - out.tell()))
        out.write(np.array(factors, "<f4").tobytes())
        out.write(bytes(padded(out.tell()) - out.tell()))


def write_header(path: Path, values: dict[str, Value], tensors: list[TensorInfo]) -> None:
    """Everything before the first tensor's data."""
    writer = gguf.GGUFWriter(path, values[ARCHITECTURE].content)
    for key, value in values.items():
        if key != ARCHITECTURE and value.count != 0:  # The gguf package writes no empty array.
            kind, content = gguf.GGUFValueType(value.type), value.content
            if value.type is ValueType.STRING:
                content = _as_bytes(content) if value.count is None else list(map(_as_bytes, content))
            types = (kind, None) if value.count is None else (gguf.GGUFValueType.ARRAY, kind)
            writer.add_key_value(key, content, *types)
    for tensor in tensors:
        dtype = gguf.GGMLQuantizationType[tensor.dtype]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size_bytes, dtype)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    with path.open("ab") as out:
        out.write(bytes(padded(out.tell()) - out.tell()))


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _planned(pair: Pair, kind: GgufType | None) -> list[_Planned]:
    checkpoint, proof = pair.drafter.checkpoint, pair.drafter.proof
    planned = []
    for plain, weight in proof.weights.items() if proof else ():
        stored = weight.stored
        if plain in ("t2d", ROPE_FACTORS):  # They follow from d2t, and from the config.
            continue
        if (name := stored.name if checkpoint.is_gguf and not checkpoint.gguf_fork else gguf_name(plain)) is None:
            raise InputError(f"GGUF has no place for the tensor {stored.name}.")
        if required := required_type(replace(stored, name=name)):
            dtype = required
        elif kind is GgufType.Q8_0 and stored.shape[-1] % Q8_0_BLOCK:
            dtype = "BF16" if stored.block_bits else stored.dtype
        else:
            dtype = kind.value if kind else stored.dtype
        bits = stored.block_bits if dtype == stored.dtype else Q8_0_BITS if dtype == GgufType.Q8_0 else None
        planned.append(_Planned(stored, replace(stored, name=name, dtype=dtype, block_bits=bits)))
    return planned


def _pieces(pair: Pair, source: Path, planned: _Planned, head_dim: int) -> Iterator[bytes]:
    checkpoint, tensor = pair.drafter.checkpoint, planned.source
    if planned.written.name == "d2t":
        offsets = gguf_offsets(checkpoint) if checkpoint.is_gguf else stored_map(checkpoint, tensor.name)
        if not offsets:
            raise InputError(f"d2t is stored as {tensor.dtype}, but must hold I64 or I32 numbers.")
        yield np.array(ids_of_offsets(offsets), "<i8").tobytes()
    else:
        yield from (
            converted(each, tensor, planned.written.dtype)
            for each in llama_cpp_pieces(pair.drafter, source, tensor, head_dim)
        )


def _values(pair: Pair, config: Config, planned: list[_Planned], kind: GgufType | None) -> dict[str, Value]:
    checkpoint, target, layout = pair.drafter.checkpoint, pair.target, config.family.gguf
    kept = {
        key: value
        for key, value in checkpoint.gguf_values.items()
        if key not in layout.keys and key != ALIGNMENT and not key.startswith("split.")
    }
    try:
        tokenizer = tokenizer_values(target.checkpoint, target.tokens, target.vocab_size)
        kept = {key: value for key, value in kept.items() if not key.startswith("tokenizer.")} | tokenizer
    except InputError:
        if TOKENS not in kept:  # A GGUF that has a tokenizer can be mended beside a target that has none.
            raise
    contents = {ARCHITECTURE: layout.architecture} | layout.to_metadata(config.stated, target.has_multimodal_rope)
    contents[RECORDED_CONFIG] = json.dumps(config.document)
    if kind or not checkpoint.is_gguf:
        largest = max((each.written for each in planned), key=lambda tensor: tensor.elements)
        usual = kind or largest.dtype
        file_type = gguf.LlamaFileType["ALL_F32" if usual == "F32" else f"MOSTLY_{usual}"]
        contents |= {"general.file_type": int(file_type), "general.quantization_version": gguf.GGML_QUANT_VERSION}
    if not checkpoint.is_gguf and (proof := pair.drafter.proof):
        contents[SOURCE_DTYPES] = json.dumps({name: weight.stored.dtype for name, weight in proof.weights.items()})
    return kept | {key: value_of(content) for key, content in contents.items()}
