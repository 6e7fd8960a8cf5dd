"""Coarse kinds of token, from their text alone."""

import re

_KINDS = {
    "special": r"<\S+>",
    "white space": r"\s+",
    "number": r"\s*\d+",
    "word start": r"\s+[^\W\d].*",
    "word part": r"[^\W\d].*",
    "part of a character": r".*\ufffd.*",
}


def token_kind(text: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, text, re.DOTALL)), "punctuation")
