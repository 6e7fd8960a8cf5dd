"""Where drafts fail."""

import pytest

from dflash_core.benchmark.summary import summarise
from dflash_core.benchmark.weak_spots import token_kind, weak_spots
from tests.support.jobs import record


def test_the_worst_come_first_and_rejections_are_grouped():
    records = [record(0, [4, 4, 1], category="easy"), record(1, [0, 1, 0], 2.0, category="hard", prompt_tokens=63)]
    records += [record(0, category="easy"), record(1, category="hard")]
    found = weak_spots(summarise(records)[0], records)
    assert [(spot.category, spot.is_slower_than_plain) for spot in found.categories] == [
        ("hard", True),
        ("easy", False),
    ]
    assert [spot.prompts for spot in found.prompts] == [[1], [0]] and "1 of 2 prompts ran slower" in found.summary
    # A server does not say whether a request's last step was refused or cut off.
    assert [(each.rejected, each.judged) for each in found.by_position.values()] == [(1, 5), (1, 3), (0, 2), (0, 2)]
    assert {end: (each.rejected, each.judged) for end, each in found.by_context.items()} == {64: (1, 10), 128: (1, 2)}
    assert found.by_kind == {}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (" the", "word start"),
        ("ing", "word part"),
        (" 42", "number"),
        ("\n  ", "white space"),
        ("):", "punctuation"),
        ("<|im_end|>", "special"),
    ],
)
def test_kinds_of_token(text, kind):
    assert token_kind(text) == kind
