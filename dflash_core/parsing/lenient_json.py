"""JSON as people write it by hand: JSON5, and what is pasted from Python, a chat or a document."""

import re
from collections.abc import Callable
from typing import Any

import pyjson5

from dflash_core.errors import InputError

ObjectBuilder = Callable[[list[tuple[str, Any]]], dict[str, Any]]

_TOKEN = re.compile(
    r"""(?P<word>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[“”][^“”\n]*+[“”]|\b\w++)(?P<colon>\s*+:)?"""
    r"|//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|(?P<blank>#[^\n]*+|```\w*+|\u200b)"
)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_KEY_MARK = re.compile(r"\$\d+\$")
"""pyjson5 keeps the last of two equal keys in silence. So each key is marked with its position while it is parsed."""


def parse_lenient(text: str, name: str, first_line: int, max_depth: int, build_object: ObjectBuilder) -> Any:
    """Raises RecursionError beyond `max_depth`."""
    json5 = _TOKEN.sub(_as_json5, text)
    try:
        return _unmarked(pyjson5.decode(json5, maxdepth=max_depth), build_object)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except pyjson5.Json5DecoderException as error:
        raise _syntax_error(error, text, json5, name, first_line) from None


def _as_json5(match: re.Match[str]) -> str:
    """But for a key's mark, a replacement is as long as its token, so an error can be found in the original text."""
    if not (word := match["word"]):
        return " " * len(match[0]) if match["blank"] else match[0]
    word = f'"{word[1:-1]}"' if word[0] in "“”" else _PYTHON_WORDS.get(word, word)
    quote = word[0] if word[0] in "\"'" else ""
    return f"{quote}${match.start()}${word.removeprefix(quote)}{match['colon']}" if match["colon"] else word


def _unmarked(value: Any, build_object: ObjectBuilder) -> Any:
    if isinstance(value, dict):
        return build_object([(_KEY_MARK.sub("", key, 1), _unmarked(item, build_object)) for key, item in value.items()])
    return [_unmarked(item, build_object) for item in value] if isinstance(value, list) else value


def _syntax_error(error: Exception, text: str, json5: str, name: str, first_line: int) -> InputError:
    near = re.search(r"near (\d+)", str(error.args[0]))
    is_cut = isinstance(error, pyjson5.Json5EOF) and "Numeric" not in str(error.args[0])
    position = len(text.rstrip()) if is_cut or not near else len(_KEY_MARK.sub("", json5[: max(0, int(near[1]) - 1)]))
    line, start = text.count("\n", 0, position) + first_line, text.rfind("\n", 0, position) + 1
    cause = "it ends too early, so it may be cut short" if is_cut else "unexpected text, or a missing comma or quote"
    quoted = text[max(start, position - 40) : position + 40].partition("\n")[0].strip()
    return InputError(f"{name}, line {line}, column {position - start + 1}: not valid JSON ({cause}). Near: {quoted}")
