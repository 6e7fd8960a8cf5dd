"""Masks change only as far as the prompts show."""

import pytest

from dflash_core.calibration.block_dimensions import shown_masks
from dflash_core.stats.intervals import Estimate
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support.tiny import tiny_spec

CLEAR, NOISE, SLIGHT = Estimate(0.5, 0.1), Estimate(0.04, 0.05), Estimate(0.005, 0.001)
PLAIN = ((FULL, FULL), None, None)


def masked(kinds, window, is_causal):
    return tiny_spec(layer_types=kinds, sliding_window=window, is_causal=is_causal, max_position_embeddings=9999)


@pytest.mark.parametrize(
    ("start", "winner", "lead", "expected"),
    [
        (PLAIN, ((SLIDING, FULL), 2048, None), NOISE, PLAIN),
        (PLAIN, ((SLIDING, FULL), 2048, None), SLIGHT, PLAIN),
        (PLAIN, ((SLIDING, SLIDING), 32, None), NOISE, PLAIN),
        (PLAIN, ((SLIDING, SLIDING), 32, None), CLEAR, ((SLIDING, SLIDING), 32, None)),
        (PLAIN, ((SLIDING, SLIDING), 2048, None), CLEAR, ((FULL, FULL), None, True)),
        (PLAIN, ((SLIDING, FULL), 2048, None), CLEAR, ((SLIDING, FULL), 9999, None)),
        (((SLIDING, SLIDING), 512, None), ((SLIDING, FULL), 512, None), CLEAR, ((SLIDING, FULL), 512, None)),
    ],
)
def test_no_window_is_written_that_prompts_of_100_tokens_cannot_show(start, winner, lead, expected):
    spec, results = shown_masks(masked(*start), masked(*winner), 100, lambda *_: lead)
    assert spec == masked(*expected)
    assert [each.value for each in results] == ([] if expected == winner else [list(expected[0]), *expected[1:]])
    assert all(each.certainty in ("not determined", "recommended") for each in results)
