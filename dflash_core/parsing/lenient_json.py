"""JSON as people write it by hand: JSON5, and what is pasted from Python, a chat or a document."""

import re
from collections.abc import Callable
from typing import Any

import pyjson5

from dflash_core.errors import InputError

ObjectBuilder = Callable[[list[tuple[str, Any]]], dict[str, Any]]

_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_PASTED = re.compile(
    rf"{_STRING}|{_COMMENT}|(?P<curly>[“”][^“”\n]*+[“”])|(?P<python>\b(?:True|False|None)\b)"
    r"|(?P<blank>#[^\n]*+|```\w*+|\u200b)"
)
_KEY = re.compile(rf"(?P<key>{_STRING}|\b\w++)(?P<colon>\s*+:)?|{_COMMENT}")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def parse_lenient(text: str, name: str, first_line: int, max_depth: int, build_object: ObjectBuilder) -> Any:
    """Raises RecursionError beyond `max_depth`."""
    json5 = _PASTED.sub(_as_json5, text)
    try:
        pyjson5.decode(json5, maxdepth=max_depth)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5DecoderException as error:
        raise _syntax_error(error, text, name, first_line) from None
    return _rebuilt(pyjson5.decode(_KEY.sub(_numbered, json5), maxdepth=max_depth), build_object)


def _as_json5(match: re.Match[str]) -> str:
    """A replacement is as long as its token, so an error's position holds for the original text."""
    token = match[0]
    replacements = {"curly": f'"{token[1:-1]}"', "python": _PYTHON_WORDS.get(token, ""), "blank": " " * len(token)}
    return replacements.get(match.lastgroup or "", token)


def _numbered(match: re.Match[str]) -> str:
    """pyjson5 silently keeps the last of two equal keys. With its position in front of it, each key survives."""
    if not match["colon"]:
        return match[0]
    key = match["key"] if match["key"][0] in "\"'" else f'"{match["key"]}"'
    return f"{key[0]}{match.start()} {key[1:]}:"


def _rebuilt(value: Any, build_object: ObjectBuilder) -> Any:
    """Rebuild the objects without the positions that `_numbered` added to their keys."""
    if isinstance(value, dict):
        return build_object([(re.sub(r"^\d+ ", "", key), _rebuilt(item, build_object)) for key, item in value.items()])
    return [_rebuilt(item, build_object) for item in value] if isinstance(value, list) else value


def _syntax_error(error: pyjson5.Json5DecoderException, text: str, name: str, first_line: int) -> InputError:
    near = re.search(r"near (\d+)", str(error.args[0]))
    is_cut = isinstance(error, pyjson5.Json5EOF) and "Numeric" not in str(error.args[0])
    position = len(text.rstrip()) if is_cut or not near else max(0, int(near[1]) - 1)
    line, start = text.count("\n", 0, position) + first_line, text.rfind("\n", 0, position) + 1
    cause = "it ends too early, so it may be cut short" if is_cut else "unexpected text, or a missing comma or quote"
    quoted = text[max(start, position - 40) : position + 40].partition("\n")[0].strip()
    return InputError(f"{name}, line {line}, column {position - start + 1}: not valid JSON ({cause}). Near: {quoted}")
