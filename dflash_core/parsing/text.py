"""Bytes to text, in the encodings that editors and shells save."""

import codecs
from dataclasses import dataclass

import chardet

from dflash_core.errors import InputError

# Unicode, and the code pages that Windows and Excel use. Rarer encodings would only add wrong guesses.
ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be",
    "gb18030", "big5hkscs", "cp932", "cp949", "cp874", *(f"cp{page}" for page in range(1250, 1259)),
)  # fmt: skip


@dataclass(frozen=True)
class Text:
    content: str
    """Every line ends in a plain newline."""
    encoding: str


def decode_text(data: bytes, name: str, is_whole: bool = True) -> Text:
    """Unless `is_whole`, the bytes may end in the middle of a character."""
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=ENCODINGS, compat_names=False)
    encoding = (found["encoding"] or "utf-8").replace("ascii", "utf-8")
    try:
        content = codecs.getincrementaldecoder(encoding)().decode(data, final=is_whole)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: the bytes are not valid text. Save the file as UTF-8.") from None
    return Text(content.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a\x00"), encoding)
