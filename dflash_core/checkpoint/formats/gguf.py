"""The header of one GGUF file, and the parts of a split one.

The gguf package reads only whole local files, decodes every token at once and has no limits, so the header is parsed
here. It follows the checks that llama.cpp makes.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dflash_core.checkpoint.formats.gguf_forks import is_forks_dflash, upstream_name, upstream_values
from dflash_core.checkpoint.formats.gguf_names import usual_names
from dflash_core.checkpoint.metadata import LENGTH, Value, ValueType
from dflash_core.checkpoint.tensors import DTYPE_BITS, GGUF, UNKNOWN_TYPE, Header, TensorInfo
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes, plural
from dflash_core.parsing.foreign import refuse_wrong_file

MAGIC = b"GGUF"
VERSIONS = (2, 3)
ARCHITECTURE, ALIGNMENT = "general.architecture", "general.alignment"
USUAL_ALIGNMENT = 32
NEWER_TYPES = {42: ("Q2_0", 64, 18)}
"""By number, those that llama.cpp has and the gguf package lacks: the name, and a block's values and bytes."""
MAX_HEADER_BYTES = 100_000_000
MAX_KEYS = 10_000
MAX_TENSORS = 100_000
MAX_ARRAY_ENTRIES = 2_000_000
MAX_STRING_BYTES = 50_000_000  # Some files hold a whole tokenizer.json as one string.
MAX_KEY_BYTES = 1024
MAX_NAME_BYTES = 63  # llama.cpp's limit for a tensor's name.
MAX_DIMENSIONS = 4
MAX_ELEMENTS = 2**44
FIRST_READ_BYTES, LARGEST_READ_BYTES = 65_536, 4_000_000


class HeaderNotHereError(InputError):
    """The file is long enough, but only its first bytes could be read, as during an upload."""


class _Cursor:
    """Reads on through a file, fetching more of it as the header turns out to be longer."""

    def __init__(self, file: str, size_bytes: int, read: Callable[[int, int], bytes]) -> None:
        self.file, self.size_bytes, self.read = file, size_bytes, read
        self.data, self.place = bytearray(read(0, min(FIRST_READ_BYTES, size_bytes)) if size_bytes else b""), 0

    def damaged(self, what: str) -> InputError:
        return InputError(f"{self.file} has a damaged header: {what}.")

    def within(self, count: int, limit: int, what: str) -> int:
        if count > limit:
            raise InputError(f"{self.file} declares {count:,} {what}; the limit is {limit:,}. It may be damaged.")
        return count

    def require(self, end: int) -> None:
        if end <= len(self.data):
            return
        if end > MAX_HEADER_BYTES:
            raise InputError(f"{self.file} has a header beyond the limit of {human_bytes(MAX_HEADER_BYTES)}.")
        if end > self.size_bytes:
            raise InputError(
                f"{self.file} is cut short inside its header: it has {self.size_bytes:,} bytes, and the header alone "
                f"needs at least {end:,}. Download or copy it again."
            )
        have = len(self.data)
        self.data += self.read(have, min(self.size_bytes, max(end, have + min(have, LARGEST_READ_BYTES))) - have)
        if end > len(self.data):
            raise HeaderNotHereError(f"Only a part of the header of {self.file} is here. Choose the file again.")

    def take(self, length: int) -> bytes:
        self.require(self.place + length)
        self.place += length
        return bytes(self.data[self.place - length : self.place])

    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0])

    def name(self, limit: int, what: str) -> str:
        raw = self.take(self.within(self.number("Q"), limit, f"bytes in {what}"))
        if not (text := raw.decode(errors="ignore")) or text.encode() != raw or not text.isprintable():
            raise self.damaged(f"{what} is {raw[:40]!r}, which is not text")
        return text

    def strings_length(self, count: int) -> int:
        """The bytes that the next `count` strings take."""
        end, data, unpack = self.place, self.data, LENGTH.unpack_from
        for _ in range(count):
            if end + 8 > len(data):
                self.require(end + 8)
            if (length := unpack(data, end)[0]) > MAX_STRING_BYTES:
                self.within(length, MAX_STRING_BYTES, "bytes in a string")
            end += 8 + length
        return end - self.place


def read_header(file: str, size_bytes: int, read: Callable[[int, int], bytes]) -> Header:
    """Read the header through `read(start, length)`."""
    cursor = _Cursor(file, size_bytes, read)
    _require_known_version(cursor)
    tensor_count = cursor.within(cursor.number("Q"), MAX_TENSORS, "tensors")
    values: dict[str, Value] = {}
    for _ in range(cursor.within(cursor.number("Q"), MAX_KEYS, "metadata keys")):
        if (key := cursor.name(MAX_KEY_BYTES, "a key")) in values:
            raise cursor.damaged(f"the key {format_value(key)} comes twice")
        values[key] = _value(cursor, key)
    tensors = tuple(_tensor(cursor) for _ in range(tensor_count))
    alignment = _alignment(cursor, values)
    data_start = padded(cursor.place, alignment)
    tensors = _sized_by_their_room(tensors, size_bytes - data_start)
    expected = data_start + _covered_bytes(cursor, tensors, alignment) if tensors else 0
    damage = (
        f"{file} is cut short by {plural(expected - size_bytes, 'byte')}: it has {size_bytes:,} of {expected:,}. "
        "Download or copy it again."
    )
    texts = {key: value.text for key, value in values.items()}
    return Header(file, size_bytes, data_start, tensors, texts, damage if size_bytes < expected else None, GGUF, values)


def ends_inside_header(start: bytes, size_bytes: int) -> bool:
    """Whether these are the first bytes of a GGUF of that size, and too few to hold its header."""
    try:
        read_header("", size_bytes, lambda offset, length: start[offset : offset + length])
    except InputError as error:
        return isinstance(error, HeaderNotHereError)
    return False


def padded(length: int, alignment: int = USUAL_ALIGNMENT) -> int:
    return length + -length % alignment


def _require_known_version(cursor: _Cursor) -> None:
    file, start = cursor.file, bytes(cursor.data[:512])
    if not start.startswith(MAGIC):
        refuse_wrong_file(start, file)
        raise InputError(f"{file} is not a GGUF file: it starts with {start[:16]!r}, where {MAGIC!r} was expected.")
    raw = cursor.take(8)[4:]
    if int.from_bytes(raw, "big") in VERSIONS:
        raise InputError(f"{file} is a big-endian GGUF. Convert it with gguf-convert-endian, from the gguf package.")
    if (version := int.from_bytes(raw, "little")) not in VERSIONS:
        raise InputError(f"{file} is of GGUF version {version}; versions 2 and 3 can be read.")


def _value(cursor: _Cursor, key: str) -> Value:
    number, count = cursor.number("I"), None
    if number == ValueType.ARRAY:
        number = cursor.number("I")
        count = cursor.within(cursor.number("Q"), MAX_ARRAY_ENTRIES, f"entries in {key}")
    if number == ValueType.ARRAY:
        raise cursor.damaged(f"{key} is an array of arrays, which llama.cpp does not read")
    if number > max(ValueType):
        raise cursor.damaged(f"{key} has the unknown value type {number}")
    kind, entries = ValueType(number), 1 if count is None else count
    length = cursor.strings_length(entries) if kind is ValueType.STRING else entries * struct.calcsize(f"<{kind.code}")
    return Value(kind, count, cursor.take(length))


def _tensor(cursor: _Cursor) -> TensorInfo:
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType  # It loads numpy, which no other format needs.

    name = cursor.name(MAX_NAME_BYTES, "a tensor's name")
    dimensions = cursor.within(cursor.number("I"), MAX_DIMENSIONS, f"dimensions for {name}")
    shape = tuple(reversed([cursor.number("Q") for _ in range(dimensions)]))  # The format lists the innermost first.
    cursor.within(max([math.prod(shape), *shape]), MAX_ELEMENTS, f"values in {name}")
    if (number := cursor.number("I")) in GGML_QUANT_SIZES:
        dtype, (block_values, block_bytes) = GGMLQuantizationType(number).name, GGML_QUANT_SIZES[number]  # type: ignore[index]
    else:
        dtype, block_values, block_bytes = NEWER_TYPES.get(number, (f"{UNKNOWN_TYPE}{number}", 1, 1))
    if (row := shape[-1] if shape else 1) % block_values:
        raise cursor.damaged(f"{name} has rows of {row}, but {dtype} stores blocks of {block_values}")
    bits = None if dtype in DTYPE_BITS else 8 * block_bytes / block_values
    return TensorInfo(name, dtype, shape, cursor.number("Q"), bits)


def _sized_by_their_room(tensors: tuple[TensorInfo, ...], data_bytes: int) -> tuple[TensorInfo, ...]:
    """A tensor of an unknown type is taken to fill the room up to the next one."""
    ends = [*(tensor.offset for tensor in tensors[1:]), data_bytes]
    return tuple(
        replace(tensor, block_bits=8 * (max(0, end - tensor.offset) + 0.5) / max(1, tensor.elements))  # It rounds down.
        if tensor.dtype.startswith(UNKNOWN_TYPE)
        else tensor
        for tensor, end in zip(tensors, ends, strict=False)
    )


def _alignment(cursor: _Cursor, values: dict[str, Value]) -> int:
    if (stated := values.get(ALIGNMENT)) is None:
        return USUAL_ALIGNMENT
    if stated.type is not ValueType.UINT32 or stated.count is not None or stated.content.bit_count() != 1:
        raise cursor.damaged(f"{ALIGNMENT} is {stated.text[:40]}, but must be a power of two, as UINT32")
    return int(stated.content)


def _covered_bytes(cursor: _Cursor, tensors: tuple[TensorInfo, ...], alignment: int) -> int:
    end, names = 0, set()
    for tensor in tensors:
        if tensor.name in names:
            raise cursor.damaged(f"the tensor {format_value(tensor.name)} comes twice")
        if tensor.offset != (expected := padded(end, alignment)):
            raise cursor.damaged(f"{tensor.name} starts at byte {tensor.offset:,} of the data, not at {expected:,}")
        end = tensor.offset + tensor.size_bytes
        names.add(tensor.name)
    return end


def join_parts(headers: tuple[Header, ...]) -> tuple[Header, ...]:
    """Check that these are all the parts of one model, and give the tensors their usual names."""

    def stated(header: Header, key: str, absent: Any) -> Any:
        return header.values[key].content if key in header.values else absent

    first, names = headers[0], [tensor.name for header in headers for tensor in header.tensors]
    for place, header in enumerate(headers):
        number, count = stated(header, "split.no", 0), stated(header, "split.count", 1) or 1
        if (number, count) != (place, len(headers)):
            raise InputError(
                f"{header.file} has split.no {format_value(number, 20)} and split.count {format_value(count, 20)}, but "
                f"by its name it is part {place + 1} of {len(headers)}. Keep all parts together, under their own names."
            )
    if (total := stated(first, "split.tensors.count", len(names))) != len(names) and len(headers) > 1:
        raise InputError(
            f"{first.file} says that its parts hold {format_value(total, 20)} tensors, but they hold {len(names):,}. "
            "They come from different splits: fetch them together."
        )
    if not isinstance(architecture := stated(first, ARCHITECTURE, None), str) or not architecture.isprintable():
        raise InputError(f"{first.file} names no {ARCHITECTURE}, so it is not a model that llama.cpp loads.")
    layers, mtp_layers = (stated(first, f"{architecture}.{key}", 0) for key in ("block_count", "nextn_predict_layers"))
    has_mtp = type(layers) is type(mtp_layers) is int and mtp_layers > 0
    aliases = usual_names(names, layers - mtp_layers if has_mtp else None, architecture)
    if is_forks_dflash(architecture, names):
        aliases = usual_names(list(map(upstream_name, names)), None, "dflash")
        aliases = {name: aliases[upstream_name(name)] for name in names}
        headers = (replace(first, values=upstream_values(first.values, architecture), fork=architecture), *headers[1:])
    return tuple(
        replace(header, tensors=tuple(replace(tensor, alias=aliases[tensor.name]) for tensor in header.tensors))
        for header in headers
    )
