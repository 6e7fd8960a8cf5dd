"""JSON as people write it: read what is clear, remember what engines would refuse, and name the line of the rest."""

import ast
import json
import math
import re
from dataclasses import dataclass
from typing import Any

from dflash_core.errors import InputError
from dflash_core.formatting import format_value, human_bytes
from dflash_core.parsing.foreign import wrong_file_cause
from dflash_core.parsing.text import decode_text

MAX_JSON_BYTES = 100_000_000  # The index of a 200,000-tensor model is about 25 MB.
MAX_DEPTH = 64

_COMMENT = r"(?://|\#)[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
_TOKEN = re.compile(
    rf"""(?P<string>"(?:[^"\\\n]|\\.)*+"?)
       |(?P<single>'(?:[^'\\\n]|\\.)*+'?)
       |(?P<curly>[“”][^“”\n]*+[“”])
       |(?P<comment>{_COMMENT})
       |(?P<comma>,(?=(?:\s|(?>{_COMMENT}))*+[\]}}]))
       |(?P<python>\b(?:True|False|None)\b)
       |(?P<fence>```\w*+)
       |(?P<space>[\u00a0\u200b\u202f\ufeff])""",
    re.VERBOSE,
)
_QUIRKS = {
    "single": "single quotes",
    "curly": "curly quotes",
    "comment": "comments",
    "comma": "a trailing comma",
    "python": "Python's True, False or None",
    "fence": "Markdown's code fences",
    "space": "non-breaking or invisible spaces",
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True)
class JsonFile:
    name: str
    content: dict[str, Any]
    quirks: tuple[str, ...] = ()
    """What we read past, but a strict parser, and so every engine, refuses."""


def read_json(data: bytes | str, name: str) -> JsonFile:
    """Read a file or a pasted text that holds one JSON object."""
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"{name} is {human_bytes(len(data))}; JSON files may have {human_bytes(MAX_JSON_BYTES)}.")
    raw = data.encode(errors="replace") if isinstance(data, str) else data
    if cause := wrong_file_cause(raw[:512]):
        raise InputError(f"{name} {cause}")
    text, encoding_quirk = decode_text(raw, name)
    if not text.strip():
        raise InputError(f"{name} is empty; a JSON object was expected.")
    content, quirks = parse_json(text, name)
    if not isinstance(content, dict):
        raise InputError(f"{name} holds {format_value(content, 40)}, but a JSON object, {{...}}, was expected.")
    return JsonFile(name, content, (encoding_quirk, *quirks) if encoding_quirk else quirks)


def parse_json(text: str, name: str, first_line: int = 1) -> tuple[Any, tuple[str, ...]]:
    """Any JSON value, and the quirks that had to be mended to read it."""
    try:
        return _strict(text, name), ()
    except json.JSONDecodeError:
        mended, quirks = _mend(text)
    try:
        return _strict(mended, name), quirks
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()
        near = f" Near: {line[:80]}" if line else ""
        where = f"{name}, line {error.lineno + first_line - 1}, column {error.colno}"
        raise InputError(f"{where}: not valid JSON ({error.msg.removesuffix(' at')}).{near}") from None


def to_text(content: dict[str, Any]) -> str:
    """The clean file."""
    return json.dumps(content, indent=2) + "\n"


def _strict(text: str, name: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                first, second = format_value(found[key], 60), format_value(value, 60)
                raise InputError(f"{name} gives {format_value(key)} twice, as {first} and as {second}. Keep one.")
        return found

    try:
        content = json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        depth = math.inf
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError(f"{name} holds a number with thousands of digits.") from None
    else:
        depth = _depth(content)
    if depth > MAX_DEPTH:
        raise InputError(f"{name} is nested more than {MAX_DEPTH} levels deep, which no real file is.")
    return content


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [node for node in level if isinstance(node, dict | list)]:
        depth += 1
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    return depth


def _mend(text: str) -> tuple[str, tuple[str, ...]]:
    """Rewrite the text as strict JSON with every line where it was."""
    quirks: dict[str, None] = {}

    def mended(match: re.Match[str]) -> str:
        kind, token = match.lastgroup, match[0]
        if kind not in _QUIRKS:
            return token
        quirks[_QUIRKS[kind]] = None
        if kind == "python":
            return _PYTHON_WORDS[token]
        if kind == "curly":
            return f'"{token[1:-1]}"'
        if kind == "single":
            try:
                return json.dumps(ast.literal_eval(token))
            except (SyntaxError, ValueError):
                return token
        return re.sub(r"[^\n]", " ", token)

    return _TOKEN.sub(mended, text), tuple(quirks)
