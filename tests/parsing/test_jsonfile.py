import pytest

from dflash_core.errors import InputError
from dflash_core.parsing.jsonfile import read_json

CLEAN = '{\n  "theta": 10000000,\n  "on": true,\n  "window": null,\n  "ids": [1, 2],\n  "note": "é // True,]"\n}'
CONTENT = {"theta": 10_000_000, "on": True, "window": None, "ids": [1, 2], "note": "é // True,]"}
SYNTAX = "non-standard syntax, such as comments or a trailing comma"


@pytest.mark.parametrize(
    ("data", "quirk"),
    [
        (CLEAN.encode(), None),
        (CLEAN.replace("\n", "\r\n").encode(), None),
        (CLEAN.replace("10000000", "1e7").encode(), None),
        (CLEAN.encode("utf-8-sig"), "a byte-order mark"),
        (CLEAN.encode("utf-16"), "the encoding UTF-16"),
        (CLEAN.encode("utf-16-le"), "the encoding UTF-16-LE"),
        (CLEAN.encode("cp1250"), "the encoding CP1250"),
        (CLEAN.replace("true,", "true, // why /* not */"), f"{SYNTAX} (from line 3)"),
        (CLEAN.replace("2]", "2,]"), f"{SYNTAX} (from line 5)"),
        (CLEAN.replace("true", "True").replace("null", "None"), f"{SYNTAX} (from line 3)"),
        (CLEAN.replace('"on"', "'on'"), f"{SYNTAX} (from line 3)"),
        (CLEAN.replace('"on"', "“on”"), f"{SYNTAX} (from line 3)"),
        (CLEAN.replace("  ", "\u00a0\u00a0"), f"{SYNTAX} (from line 2)"),
        (f"```json\n{CLEAN}\n```\n", f"{SYNTAX} (from line 1)"),
    ],
    ids=range(14),
)
def test_reads_like_the_clean_file_and_says_what_engines_refuse(data, quirk):
    file = read_json(data, "config.json")
    assert file.content == CONTENT
    assert file.quirks == ((quirk,) if quirk else ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("true,", "true"), "line 4, column 3"),
        (CLEAN[:30], "line 3"),
        ('{"a": 1, "a": 2}', '"a" twice, as 1 and as 2'),
        ("{a: 1, /* or */ a: 2,}", '"a" twice, as 1 and as 2'),
        ("// Mine\n" + CLEAN[:30], "line 4.*cut short"),
        ("{a: 1, 'b': 2 c: 3}", "line 1, column 15"),
        ("[1]", "a JSON object"),
        (" \n", "empty"),
        ('{"a":' + "[" * 100 + "]" * 100 + "}", "64 levels"),
        ('{"a":' + "[" * 100_000, "64 levels"),
        ('{"a":' + "9" * 10_000 + "}", "thousands of digits"),
    ],
    ids=range(11),
)
def test_names_the_line_or_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_json(text, "config.json")
