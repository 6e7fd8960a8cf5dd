import pytest
from markdown_it import MarkdownIt

from dflash_core.api import generate_config, open_pair
from dflash_core.review.markdown import literal, review_markdown
from dflash_core.review.with_answers import review_with_answers
from tests.support.files import drafter_shapes, make_drafter

RENDERER = MarkdownIt("commonmark").enable("table")


@pytest.mark.parametrize(
    "text",
    ["![x](http://127.0.0.1/x.png)", "<img src=x>", "**a** _b_ `c` $d$", "# a", "1. a", "- a", "&amp; \\", "a`://`b"],
)
def test_text_stays_text(text):
    inline = RENDERER.parse(literal(text))[1].children
    assert {token.type for token in inline} <= {"text", "code_inline"}
    assert "".join(token.content for token in inline) == text


def test_a_tensors_name_cannot_break_the_review(tmp_path, target):
    pair = open_pair(str(make_drafter(tmp_path, drafter_shapes() | {"a|b\n<script>": [1]})), str(target))
    config = generate_config(pair)
    html = RENDERER.render(review_markdown(pair, config, review_with_answers(pair, config, {})))
    assert "<td>error</td>\n<td>a|b &lt;script&gt;</td>" in html
    assert "vLLM 0.33.0, by our rules: Does not run" in html
