"""What a calibration's findings may change in a config."""

import pytest

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.calibration.settings_found import Certainty, SettingResult, applied
from dflash_core.errors import InputError
from dflash_core.origins import Origin
from dflash_core.target.layer_types import SLIDING
from dflash_lens.app.charts.calibration import slot_heatmap
from tests.support.values import this_pair

MEASURED, TIED, OPEN = Certainty.MEASURED, Certainty.TIED, Certainty.UNDETERMINED
MASK, IDS = "mask_token_id", "target_layer_ids"


@pytest.fixture
def pair(drafter, target):
    return open_pair(str(drafter), str(target))


def found(field, value, certainty, **more):
    return SettingResult(field=field, value=value, certainty=certainty, **more)


@pytest.mark.parametrize(
    ("typed", "result", "value", "origin"),
    [
        (None, found(MASK, 5, MEASURED), 5, Origin.MEASURED),
        (None, found(MASK, 5, TIED, equals=[6]), 5, Origin.TIED),
        (None, found(MASK, 5, OPEN, equals=[6]), 984, Origin.GUESS),
        (None, found(MASK, 984, OPEN), 984, Origin.GUESS),
        (6, found(MASK, 5, TIED, equals=[6]), 6, Origin.EDITED),
        (7, found(MASK, 5, MEASURED, beaten=[6]), 7, Origin.EDITED),
        (7, found(MASK, 5, TIED, equals=[6], beaten=[7]), 5, Origin.TIED),
        (5, found(MASK, 5, MEASURED), 5, Origin.MEASURED),
    ],
)
def test_only_a_clear_win_over_it_replaces_a_typed_value(pair, typed, result, value, origin):
    config = applied([result], generate_config(pair).with_values({MASK: typed} if typed else {}))
    assert (config[MASK], config.origins[MASK].origin) == (value, origin)


def test_a_tie_keeps_its_alternatives_and_silences_nothing(pair):
    def calibrated(certainty, **more):
        ids = [
            found(IDS, 2, certainty, slot=0, **more),
            found(IDS, 6, MEASURED, slot=1),
            found(IDS, 10, MEASURED, slot=2),
        ]
        config = applied([*ids, found("rope_theta", 500_000, certainty)], generate_config(pair), "", this_pair(pair))
        return config.origins[IDS], {f.field for f in review_config(pair, config) if f.severity == "warning"}

    source, warned = calibrated(TIED, equals=[1])
    assert (source.origin, source.alternatives, warned) == (Origin.TIED, [[1, 6, 10]], {IDS, "rope_theta"})
    assert calibrated(MEASURED)[1] == set()


def test_an_untested_window_is_left_alone_and_supplied_only_where_layers_now_slide(pair):
    typed = generate_config(pair).with_values({"layer_types": [SLIDING] * 2, "sliding_window": 512})
    assert applied([found("sliding_window", None, OPEN)], typed) == typed
    results = [found("layer_types", [SLIDING] * 2, MEASURED), found("sliding_window", 2048, OPEN)]
    config = applied(results, generate_config(pair))
    assert (config["sliding_window"], config.origins["sliding_window"].origin) == (2048, Origin.GUESS)


def test_a_block_size_is_only_a_recommendation(pair):
    result, guessed = found("block_size", 10, Certainty.RECOMMENDED), generate_config(pair)
    config = applied([result], guessed)
    assert (config["block_size"], config.origins["block_size"].origin) == (10, Origin.GUESS)
    assert applied([result], guessed.with_values({"block_size": 8}))["block_size"] == 8


@pytest.mark.parametrize(
    ("first_ties_with", "second", "ids"),
    [([3, 4], 6, [3, 6, 10]), ([1], 6, [2, 6, 10]), ([3], 5, [2, 5, 10]), ([3], 7, [2, 7, 10])],
)
def test_a_tied_slot_follows_when_the_others_show_that_all_ids_were_one_off(pair, first_ties_with, second, ids):
    results = [
        found(IDS, 2, TIED, slot=0, equals=first_ties_with),
        found(IDS, second, TIED, slot=1, equals=[6], beaten=[5] * (second != 5)),
        found(IDS, 10, MEASURED, slot=2, beaten=[9]),
    ]
    config = applied(results, generate_config(pair).with_values({IDS: [2, 5, 9]}))
    assert (config[IDS], config.origins[IDS].origin) == (ids, Origin.TIED)


def test_a_tap_that_is_not_determined_takes_its_best_estimate_as_a_guess_unless_it_was_typed(pair):
    results = [found(IDS, 4, OPEN, slot=0, equals=[1, 3]), *(found(IDS, 5 * n, MEASURED, slot=n) for n in (1, 2))]
    config = applied(results, generate_config(pair))
    assert (config[IDS], config.origins[IDS].origin) == ([4, 5, 10], Origin.GUESS)
    assert "4: a guess" in config.origins[IDS].evidence and [3, 5, 10] in config.origins[IDS].alternatives
    assert applied(results, generate_config(pair).with_values({IDS: [3, 5, 10]}))[IDS] == [3, 5, 10]
    assert list(slot_heatmap({0: [1, 1, 1, 0, 0.001]}, 1, 5, results[:1]).data[1].text) == ["<b>4?</b>"]


def test_masks_that_tie_with_the_present_ones_change_nothing(pair):
    config = generate_config(pair)
    tie = found("layer_types", [SLIDING, config["layer_types"][1]], TIED, equals=[config["layer_types"]])
    assert applied([tie, found("sliding_window", 2048, OPEN)], config) == config


def test_results_for_another_number_of_taps_are_refused(pair):
    with pytest.raises(InputError, match="of 4 taps"):
        applied([found(IDS, slot, MEASURED, slot=slot) for slot in range(4)], generate_config(pair))
