"""An engine that the rules do not name."""

import pytest

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.families.engines import LOADERS, Loader
from dflash_core.review.verdict import State, verdicts


@pytest.mark.parametrize(("changes", "others"), [({}, State.LOADS), ({"num_attention_heads": 4}, State.FAILS)])
def test_it_is_unknown_whatever_the_others_do(monkeypatch, drafter, target, changes, others):
    monkeypatch.setitem(LOADERS, "newcomer", Loader("Newcomer", "1.0"))
    pair = open_pair(str(drafter), str(target))
    states = {v.engine: v.state for v in verdicts(review_config(pair, generate_config(pair).with_values(changes)))}
    assert states == {"dflash": others, "vllm": others, "sglang": others, "llamacpp": others, "newcomer": State.UNKNOWN}
