"""The types of config values. Each reads a value as people type it, such as "16" or 1e7, into its proper type."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from dflash_core.errors import InputError
from dflash_core.formatting import format_value

Value = TypeVar("Value")
Reader = Callable[[Any], Any]
"""Gives a value in its proper type, or raises ValueError with what it expects."""

LARGEST_NUMBER = 2**53


@dataclass(frozen=True, eq=False)
class ValueType(Generic[Value]):
    annotation: Any
    expected: str
    """Completes "it must be ..."."""

    def __call__(self, raw: Any) -> Value:
        """Raises ValueError(expected)."""
        try:
            return self._adapter.validate_python(raw)
        except ValidationError:
            raise ValueError(self.expected) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Value]:
        return TypeAdapter(self.annotation)


def _unambiguous(raw: Any) -> Any:
    """Refuse true for 1, and "10.000", which means ten thousand in many countries."""
    if isinstance(raw, bool) or (isinstance(raw, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", raw.strip())):
        raise ValueError
    return raw


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError
    return text


_Stripped = BeforeValidator(lambda raw: raw.strip() if isinstance(raw, str) else raw)
_Lowered = BeforeValidator(lambda raw: raw.strip().lower() if isinstance(raw, str) else raw)
_Real = Annotated[float, Field(gt=-LARGEST_NUMBER, lt=LARGEST_NUMBER), BeforeValidator(_unambiguous)]
_Whole = Annotated[int, BeforeValidator(TypeAdapter(_Real).validate_python)]
# A whole result is an int, so that 1e7 and 10000000 give the same file.
_IntIfWhole = AfterValidator(lambda value: int(value) if value.is_integer() else value)

real = ValueType[float](_Real, "a number, in plain digits")
number = ValueType[float](Annotated[_Real, _IntIfWhole], real.expected)
positive = ValueType[float](Annotated[_Real, Field(gt=0), _IntIfWhole], "a number above 0, in plain digits")
whole = ValueType[int](_Whole, "a whole number, in plain digits")
size = ValueType[int](Annotated[_Whole, Field(ge=1)], "a whole number above 0, in plain digits")
depth = ValueType[int](Annotated[_Whole, Field(ge=1, le=10_000)], "a layer count from 1 to 10,000")
whole_or_list = ValueType[int | list[int]](_Whole | list[_Whole], "a whole number, or a list of them")
flag = ValueType[bool](Annotated[bool, _Lowered], "true or false")
word = ValueType[str](Annotated[str, Field(min_length=1), _Stripped, AfterValidator(_printable)], "a name in quotes")
mapping = ValueType[dict[str, Any]](dict, "an object, {...}")


def one_of(*choices: str) -> ValueType[str]:
    return ValueType(Annotated[Literal[choices], _Lowered], " or ".join(choices))


def list_of(item: ValueType[Value]) -> ValueType[list[Value]]:
    entries = Annotated[list[Annotated[Any, AfterValidator(item)]], Field(min_length=1)]
    return ValueType(entries, f"a list, [...], that is not empty and in which each entry is {item.expected}")


def parse_whole_numbers(text: str, name: str) -> list[int]:
    """A typed list, such as `4, 8 16`."""
    parts = text.replace(",", " ").replace(";", " ").strip(" []").split()
    if not all(part.isdecimal() and len(part) < 16 for part in parts):
        raise InputError(f"{name} takes whole numbers, such as 4,8,16, but got {format_value(text)}.")
    return [int(part) for part in parts]


def is_mistyped(raw: Any, value: Any) -> bool:
    """Whether an engine that does not convert types would see something other than `value`."""
    if isinstance(value, list):
        return any(type(r) is not type(v) or r != v for r, v in zip(raw, value, strict=True))
    return raw != value or isinstance(raw, bool) != isinstance(value, bool)
