"""The arithmetic, worked by hand for Qwen3.6-27B. tests/engines holds it against a real vLLM's."""

from types import SimpleNamespace

import pytest

from dflash_core.api import generate_config, open_pair
from dflash_core.engines.serving import plan_engines, setting_for
from dflash_core.hardware.cards import GIB, cards_of, copies, named_card, sized_card
from dflash_core.hardware.gpus import visible_gpus
from dflash_core.hardware.plan.methods import parallel_sizes
from dflash_core.hardware.plan.weights import target_weights
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.runs.contender import Contender
from tests.support.files import make_target

PAIR = open_pair(SHAPES_DRAFTER, SHAPES_TARGET)
H100 = [named_card("H100")]
DRAFTER_BYTES = 2 * 1_730_213_120
STATE_BYTES, CONV_INPUT_BYTES = 48 * 128 * 128 * 4, (2 * 16 * 128 + 48 * 128) * 2
TOKEN_BYTES = 4096
"""One layer's key and value: 4 heads of 256 in the target, and 8 of 128 in the drafter."""


def planned(cards, pair=PAIR, **given):
    config = generate_config(pair)
    return {
        plan.engine.name: plan
        for plan in plan_engines(Contender.of(pair, config), setting_for(Contender.of(pair, config), **given), cards)
    }


def test_vllm_by_hand():
    # A page must hold a state, with the convolution's 3 inputs and 15 more. That takes 858 tokens, or 864 in sixteens.
    page = 864 * TOKEN_BYTES
    assert 848 * TOKEN_BYTES < STATE_BYTES + 18 * CONV_INPUT_BYTES <= page
    plan = planned(H100, concurrency=16)["vllm"]
    assert plan.parts == {
        "target_weights": pytest.approx(54.71e9, rel=1e-3),  # Without the MTP head.
        "drafter_weights": DRAFTER_BYTES,
        "caches": 16 * (17 * 5 + 4 * 6) * page,  # 4,096 tokens are 5 pages, and a sliding layer takes one more.
        "recurrent_states": 16 * 48 * 16 * page,
        "allowance": 3e9,
    }
    assert (plan.fits, plan.most_requests(15)) == (False, 5)


def test_sglang_by_hand():
    parts = planned(H100, concurrency=16)["sglang"].parts
    assert parts["recurrent_states"] == (16 + 1) * 17 * 48 * (STATE_BYTES + 3 * CONV_INPUT_BYTES)
    assert parts["caches"] == 16 * 4096 * (16 + 5) * TOKEN_BYTES


def test_the_builtin_engine_keeps_no_state_for_a_draft():
    few, many = (planned(H100, drafts=drafts)["torch"] for drafts in (1, 15))
    assert few.parts["recurrent_states"] == many.parts["recurrent_states"] < 0.4e9
    assert many.parts["caches"] == 4096 * (16 + 5) * TOKEN_BYTES
    assert many.fits and "one request at a time" in many.changed(concurrency=2).verdict


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_most_requests_fit_and_one_more_does_not(engine):
    most = planned(H100)[engine].most_requests_by_drafts
    assert list(most.values()) == sorted(set(most.values()), reverse=True) and most[15] > 0
    for drafts, count in most.items():
        assert [planned(H100, drafts=drafts, concurrency=n)[engine].fits for n in (count, count + 1)] == [True, False]


def test_each_piece_of_advice_is_enough_and_no_more():
    asked = {"concurrency": 8, "context_length": 16384}
    plan = planned(H100, **asked)["vllm"]
    assert "Lower the requests at once to 4, or the draft length to 3." in plan.verdict
    assert [planned(H100, **asked, drafts=drafts)["vllm"].fits for drafts in (3, 4)] == [True, False]
    assert "Lowering the setting is not enough" in planned([named_card("RTX 4090")])["vllm"].verdict


def test_a_server_takes_as_many_cards_as_divide_both_models():
    assert parallel_sizes(PAIR.target, generate_config(PAIR)) == [1, 2, 4, 8]
    plan = planned(copies(H100[0], 3), concurrency=16)["vllm"]
    assert (plan.fits, plan.launch.tensor_parallel_size, plan.parts["allowance"]) == (True, 2, 6e9)


@pytest.mark.parametrize(("gib", "count", "used"), [(32, 2, 2), (16, 4, None), (16, 8, 5), (80, 8, 1), (48, 1, None)])
def test_the_builtin_engine_takes_the_fewest_cards_and_keeps_room_for_the_drafter(gib, count, used):
    plan = planned(copies(sized_card(gib), count))["torch"]
    layers = plan.allocation.layers_per_gpu
    assert (plan.fits, len(layers)) == (bool(used), used or 0)
    if used:
        weights = target_weights(PAIR.target, 2)
        assert sum(layers) == 64
        assert sum(weights.layers[: layers[0]]) + weights.outside_layers + DRAFTER_BYTES < (gib - 1) * GIB


@pytest.mark.parametrize("engine", ["torch", "vllm", "sglang"])
def test_a_free_card_is_preferred(gpus, engine):
    gpus({"used_gib": 75}, {"gib": 141, "used_gib": 20}, {})
    plan = planned(cards_of(visible_gpus()))[engine].changed(tensor_parallel_size=1)
    assert [card.index for card in plan.allocation.cards] == [2]
    assert [card.index for card in plan.changed(context_length=56_000, concurrency=6).allocation.cards] == [1]


def test_unified_memory_counts_the_page_cache_as_free_and_leaves_the_system_its_part(gpus, monkeypatch):
    gpus({"name": "NVIDIA GB10", "gib": None}, {"name": "Unheard of", "gib": None})
    for available, free in ((100, 100), (119, 112)):
        memory = SimpleNamespace(total=120 * GIB, free=2 * GIB, available=available * GIB)
        monkeypatch.setattr("psutil.virtual_memory", lambda memory=memory: memory)
        assert [card.free_bytes for card in cards_of(visible_gpus())] == [free * GIB]


@pytest.mark.parametrize("name", ["qwen3.6-27b", "qwen3-8b-b16", "qwen3.5-4b-v2", "llama3.1-8b"])
def test_a_published_config_alone_gives_what_its_headers_give(published, tmp_path, name):
    folder = published(name)
    (alone := tmp_path / "config.json").write_bytes((folder / "target" / "config.json").read_bytes())
    needs = [
        [plan.need_bytes for plan in planned(H100, open_pair(str(folder / "drafter.safetensors"), str(t))).values()]
        for t in (folder / "target", alone)
    ]
    assert needs[1] == pytest.approx(needs[0], rel=0.01)


def test_a_target_whose_caches_are_not_modelled_is_unknown_unless_its_weights_settle_it(drafter, tmp_path):
    pair = open_pair(str(drafter), str(make_target(tmp_path / "target", mamba_d_state=16)))
    plan = planned(H100, pair)["vllm"]
    assert (plan.fits, plan.need_bytes, plan.most_requests(3), plan.answer) == (None, None, None, "unknown")
    plan = planned([sized_card(1)], pair)["vllm"]
    assert (plan.fits, plan.need_bytes, "needs at least" in plan.verdict) == (False, None, True)
