import json
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file

from dflash_core.benchmark.report import request_rows
from dflash_core.kinds import load_results
from dflash_core.pair import examples
from dflash_core.prompts.prompt import Prompt
from dflash_core.spreadsheet import to_csv
from dflash_lens.app.html_report import html_report
from dflash_lens.app.navigation import TITLES
from scripts.mtp_targets import add_mtp_head
from tests.conftest import ROOT
from tests.support.engine import running
from tests.support.jobs import attached, ended, start_benchmark
from tests.support.pages import rendered, text_of
from tests.support.tiny import save_target, tiny_model

SHAPES = {"drafter": examples.SHAPES_DRAFTER, "target": examples.SHAPES_TARGET}


def click(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def test_every_page_renders_and_torch_is_never_imported(demo_target):
    with running() as stub:
        ended(start_benchmark(attached(stub)))
    queries = [{}, SHAPES, {"drafter": examples.DEMO_DRAFTER, "target": str(demo_target)}]
    command = [sys.executable, "-m", "tests.support.pages", json.dumps(queries)]
    found = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert found == {"pages": {f"{title} {n}": True for n in range(3) for title in TITLES}, "imported": []}


@pytest.mark.parametrize("title", ["Models", "Tensors", "Compare", "Config", "Calibrate", "Benchmark"])
def test_a_path_that_has_gone_gets_a_plain_message(title, target, tmp_path):
    app = rendered(title, drafter=tmp_path / "gone.safetensors", target=target)
    assert not app.exception
    assert "gone.safetensors" in text_of(app.error)


def test_a_swapped_pair_is_swapped_back(drafter, target):
    app = rendered("Models", drafter=target, target=drafter)
    assert "swapped" in text_of(app.error)
    assert not click(app, "Swap them").error
    assert app.session_state.tab.selection.drafter == str(drafter)


def test_the_hand_written_config_is_mended_by_its_fixes_and_shared_by_link():
    app = rendered("Config", **SHAPES)
    generated = json.loads(app.text_area[0].value)
    wrong = generated | {"layer_types": ["full_attention"] * 5}
    wrong["dflash_config"] = {"target_layer_ids": [1, 17, 33, 49, 63], "mask_token_id": 248064, "block_size": 16}
    app.text_area[0].set_value(json.dumps(wrong))
    app.button(key="apply_json").click().run()
    fixable = {button.key.split("_", 2)[2] for button in app.button if button.label == "Fix"}
    assert fixable >= {"mask_token_id", "layer_types"} and "target_layer_ids" not in fixable
    assert json.loads(rendered("Config", config=app.session_state.tab.selection.config_id).text_area[0].value) == wrong
    for _ in range(2):
        click(app, "Fix")
    assert "[1, 16, 31, 46, 61]" in text_of(app.markdown)  # Stated ids are the user's to change.
    generated["dflash_config"]["target_layer_ids"] = wrong["dflash_config"]["target_layer_ids"]
    assert json.loads(app.text_area[0].value) == generated


def test_text_that_is_not_json_changes_nothing():
    app = rendered("Config", **SHAPES)
    app.text_area[0].set_value('{\n"block_size": ,}')
    app.button(key="apply_json").click().run()
    assert "line 2" in text_of(app.error)
    assert app.session_state.tab.selection.config_id is None


def test_runs_are_overlaid_and_exported_with_their_text_kept_as_text():
    prompts = [Prompt(messages=[{"role": "user", "content": "=1+1"}], category=c) for c in ("<img src=x>", "other")]
    with running() as stub:
        ids = [ended(start_benchmark(attached(stub, prompts=prompts, max_new_tokens=n))).id for n in (20, 30)]
    app = rendered("Runs")
    app.multiselect[0].set_value(ids).run()
    assert [text.replace("\\", "") for text in app.table[0].value.iloc[0]] == ["max_new_tokens", "20", "30"]
    compared = [load_results(run_id) for run_id in ids]
    page = html_report(compared)
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page and "<script src" not in page
    assert ",'=1+1," in to_csv(request_rows(compared[0]))


@pytest.mark.parametrize("title", TITLES)
def test_a_shared_dashboard_may_read_what_ships_with_it(title, demo_target, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_SHARED", "1")
    app = rendered(title, drafter=examples.DEMO_DRAFTER, target=examples.DEMO_TARGET)
    assert not app.exception and not text_of(app.error)


def test_an_mtp_head_has_every_page_and_its_review_in_place_of_a_config(tmp_path):
    model = tiny_model("qwen3.5")
    add_mtp_head(model, target := save_target(model, tmp_path / "target"))
    weights = load_file(target / "model.safetensors")
    save_file({name: each for name, each in weights.items() if "mtp." in name}, head := tmp_path / "head.safetensors")
    assert text_of(rendered("Config", target=str(target)).markdown).count("Loads") == 3
    pages = {title: rendered(title, drafter=str(head), target=str(target)) for title in TITLES}
    assert "it must be grafted first" in text_of(pages["Config"].markdown)
    assert f"dflash-lens export {head} --target {target}" in text_of(pages["Config"].code)
    for title in ("Benchmark", "Choose"):
        assert pages[title].multiselect[0].value == [str(head)] and not pages[title].error
    assert "no config to generate, edit or calibrate" in text_of(pages["Calibrate"].error)
