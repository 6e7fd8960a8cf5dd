"""The typed values of a GGUF's metadata."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

from dflash_core.formatting import format_value

SHOWN_ENTRIES = 128
LENGTH = struct.Struct("<Q")


class ValueType(IntEnum):
    """The types of metadata values, numbered as in the GGUF format."""

    UINT8, INT8, UINT16, INT16, UINT32, INT32, FLOAT32, BOOL, STRING, ARRAY, UINT64, INT64, FLOAT64 = range(13)

    @property
    def code(self) -> str:
        """Its letter in `struct`. Strings and arrays have none."""
        return "BbHhIif?  Qqd"[self]


@dataclass(frozen=True)
class Value:
    """It is decoded only when it is used, since a tokenizer has half a million strings."""

    type: ValueType
    """For an array, the type of its entries."""
    count: int | None
    """None unless it is an array."""
    raw: bytes

    @cached_property
    def content(self) -> Any:
        """A string that is not UTF-8 keeps its bytes, as surrogates."""
        entries = self._strings() if self.type is ValueType.STRING else self._numbers()
        return entries[0] if self.count is None else entries

    @property
    def text(self) -> str:
        if self.count is not None and self.count > SHOWN_ENTRIES:
            return f"{self.count:,} entries of {self.type.name}"
        return format_value(self.content, 2000)

    def _strings(self) -> list[str]:
        strings, end, raw = [], 0, self.raw
        while end < len(raw):
            start = end + LENGTH.size
            end = start + LENGTH.unpack_from(raw, end)[0]
            strings.append(raw[start:end].decode(errors="surrogateescape"))
        return strings

    def _numbers(self) -> list[Any]:
        numbers = [number for (number,) in struct.iter_unpack(f"<{self.type.code}", self.raw)]
        return list(map(_as_typed, numbers)) if self.type is ValueType.FLOAT32 else numbers


def value_of(content: Any) -> Value:
    """In the type that llama.cpp expects of such a value."""
    is_array = isinstance(content, list)
    entries = content if is_array else [content]
    whole = ValueType.INT32 if is_array else ValueType.UINT32
    kind = {str: ValueType.STRING, bool: ValueType.BOOL, float: ValueType.FLOAT32, int: whole}[type(entries[0])]
    if kind is ValueType.STRING:
        encoded = (entry.encode(errors="surrogateescape") for entry in entries)
        raw = b"".join(LENGTH.pack(len(each)) + each for each in encoded)
    else:
        raw = struct.pack(f"<{len(entries)}{kind.code}", *entries)
    return Value(kind, len(entries) if is_array else None, raw)


def _as_typed(number: float) -> float:
    """The shortest decimal that gives this float32: 1e-06, not 9.999999974752427e-07."""
    shorter = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if abs(each) < 3e38 and _in_float32(each) == number), number)


def _in_float32(number: float) -> float:
    return float(struct.unpack("<f", struct.pack("<f", number))[0])
