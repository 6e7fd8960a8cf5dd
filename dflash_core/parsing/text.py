"""Text as editors and shells really save it."""

import codecs

from dflash_core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32", "UTF-32"),
    (codecs.BOM_UTF32_BE, "utf-32", "UTF-32"),
    (codecs.BOM_UTF8, "utf-8-sig", "a byte-order mark"),
    (codecs.BOM_UTF16_LE, "utf-16", "UTF-16"),
    (codecs.BOM_UTF16_BE, "utf-16", "UTF-16"),
)


def decode_text(data: bytes, name: str) -> tuple[str, str | None]:
    """The text with plain newlines, and what kept it from being plain UTF-8."""
    encoding, quirk = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: the bytes are not valid text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a\x00"), quirk


def _encoding(data: bytes) -> tuple[str, str | None]:
    for mark, encoding, quirk in _MARKS:
        if data.startswith(mark):
            return encoding, quirk
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return ("utf-16-be" if data[0] == 0 else "utf-16-le"), "UTF-16"
    try:
        data.decode()
    except UnicodeDecodeError:
        return "cp1252", "a Windows code page"
    return "utf-8", None
