"""An origin lasts as long as its value: through a download, a reload and a fix."""

import json

import pytest

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.config import saved
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.base.fields import ORIGINS_KEY
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.review import fixed
from tests.support.files import write_json
from tests.support.values import this_pair

PAIR = open_pair(SHAPES_DRAFTER, SHAPES_TARGET)


def reopened(document):
    return open_pair(SHAPES_DRAFTER, SHAPES_TARGET, config=JsonFile("config.json", json.loads(json.dumps(document))))


@pytest.mark.parametrize("layout", [Format.DFLASH, Format.SPECULATORS])
def test_guesses_and_ties_are_still_that_in_a_saved_file(layout, drafter, target):
    bare = open_pair(str(drafter), str(target))
    tie = Provenance(Origin.TIED, "ties with 8", [8], this_pair(bare))
    config = generate_config(bare).with_values({"mask_token_id": 7, "block_size": 8}, {"mask_token_id": tie})
    write_json(drafter.with_name("config.json"), formatted(bare, config, layout))
    again = generate_config(pair := open_pair(str(drafter), str(target)))
    assert len(config.guessed) >= 9 and again.guessed == config.guessed
    assert (again.origins["mask_token_id"], again.origins["block_size"].origin) == (tie, Origin.EDITED)
    assert any("Guessed, not known" in finding.message for finding in review_config(pair))
    assert saved.restore(saved.save(saved.Selection(), config).config_id)[1] == config
    assert layout is Format.SPECULATORS or again.text == config.text


def test_an_edit_by_hand_drops_that_origin_alone():
    config = generate_config(PAIR)
    document = json.loads(config.text)
    document["dflash_config"]["mask_token_id"] = 5
    again = generate_config(reopened(document))
    assert again.origins["mask_token_id"].origin is Origin.FILE
    assert set(config.guessed) - set(again.guessed) == {"mask_token_id"}


@pytest.mark.parametrize(
    "recorded", [3, {"block_size": 3}, {"block_size": {"value": 16, "origin": "divine"}}, {"x": {}}]
)
def test_origins_that_cannot_be_read_are_passed_over(recorded):
    config = generate_config(reopened(generate_config(PAIR).settings | {ORIGINS_KEY: recorded}))
    assert config.origins["block_size"].origin is Origin.FILE


def test_the_same_inputs_give_the_same_file(lens):
    first, second = (lens("config", SHAPES_DRAFTER, "--target", SHAPES_TARGET).out for _ in range(2))
    assert first == second == generate_config(PAIR).text


@pytest.mark.parametrize("edit", [{"mask_token_id": 248064}, {"num_attention_heads": 24}, {"num_target_layers": 3}])
def test_a_fix_brings_back_the_origin_of_its_value(edit):
    config, (field,) = generate_config(PAIR), edit
    wrong = config.with_values(edit)
    finding = next(f for f in review_config(PAIR, wrong) if f.field == field and f.fix)
    assert fixed(wrong, finding).origins[field] == config.origins[field]


def test_compare_marks_a_saved_guess_and_draws_no_conclusion_from_it(lens, tmp_path):
    path = write_json(tmp_path / "config.json", generate_config(PAIR).document)
    line = next(line for line in lens("compare", path, path).out.splitlines() if "mask_token_id" in line)
    assert line.split() == ["?", "mask_token_id", *["248,070", "(guess)"] * 2]
