"""What release 2f6d133 stored, with a run of every kind. It wrote format-3/ itself, and exported runs.json.

Its traces are left out, and its export's weights, which are the drafter's. Step 1 and the broken step 3 were deleted.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dflash_core.benchmark.comparison import read_exported
from dflash_core.config import saved
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_core.store import library, runs, tab_state
from tests.released.test_data_folder import assert_keeps_the_rest, without_new_keys
from tests.support.files import contents, mode_of
from tests.support.pages import rendered, text_of

RELEASED, WRITTEN_AT = Path(__file__).with_name("format-3"), "/srv/lens"
CONFIG_ID, CHOICES = "0d5b1107be139dd7", "d6445d3c01e6cb23"


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = shutil.copytree(RELEASED, tmp_path / "lens")
    for path in (root / "store.sql", root / "runs.json", root / "home/exports/drafter/.dflash-lens-export"):
        path.write_text(path.read_text().replace(WRITTEN_AT, str(root)))
    shutil.copy(root / "models/drafter/model.safetensors", root / "home/exports/drafter")
    before = contents(root)
    with closing(sqlite3.connect(root / "home" / "store.sqlite3")) as store:
        store.executescript((root / "store.sql").read_text())
    monkeypatch.setenv("DFLASH_LENS_HOME", str(root / "home"))
    yield root
    assert set(before.values()) <= set(contents(root).values()) and mode_of(root / "home") == 0o700


def test_every_run_has_all_that_the_release_exported(lens, root):
    exported = json.loads((root / "runs.json").read_text())
    assert [run["kind"] for run in exported] == ["benchmark", "benchmark", "training", "weights", "calibration"]
    today = lens("runs", "export", *range(1, 6)).json
    assert [run["kind"] for run in today] == ["benchmark", "choice", "training", "weights", "calibration"]
    for now, then in zip(today, exported, strict=True):
        assert_keeps_the_rest(now["request"], then.pop("request"))
        if calibration := then["facts"].get("calibration"):
            calibration["answers_from_file"] = calibration.pop("is_estimate")
        if now["kind"] == "choice":  # It has the verdict of `choose` now, so what followed from another is left out.
            del then["facts"]["best_figures"]
            then = {key: then[key] for key in ("run", "name", "status", "created", "facts", "variants", "records")}
        for key in then.keys() - {"commands", "config"}:  # Those are made when they are asked for, of today's files.
            assert without_new_keys(now[key], then[key]) == then[key], (now["kind"], key)
        assert lens("runs", "show", then["run"]).status == 0
        page = rendered("Runs", run=then["run"])
        page.multiselect[0].set_value([then["run"]]).run()
        assert not page.exception


def test_the_library_a_tabs_choices_and_a_measured_config_open(root, demo_target):
    assert [entry.name for entry in library.library()] == ["my drafter"]
    assert "training_folder" in json.loads(tab_state.load_tab_state(CHOICES))
    selection, config = saved.restore(CONFIG_ID)
    assert (selection.drafter, selection.target) == (DEMO_DRAFTER, DEMO_TARGET)
    shown = json.loads(rendered("Config", config=CONFIG_ID).code[-1].value)["dflash_lens_origins"]
    assert (config.origins["sample_from_anchor"].origin, shown["sample_from_anchor"]["origin"]) == ("measured",) * 2


def test_its_training_run_goes_on_with_its_history_and_a_gate_takes_its_benchmark(lens, root):
    work = ["--target", root / "models/target", "--prompts", root / "models/prompts.txt", "--max-new-tokens", 8]
    found = lens("track", root / "models/run", *work, "--json").json
    assert [(row["step"], row["status"]) for row in found["checkpoints"]] == [
        (1, "vanished"),
        (2, "scored"),
        (3, "broken"),
    ]
    assert "0 B of" in lens("traces").out  # Nothing was scored again.
    assert (
        lens("bench", root / "models/drafter", *work, "--engine", "replay", "--against", 1, "--max-drop", 0).status == 0
    )


def test_its_export_is_served_and_kept_when_it_is_overwritten(lens, root):
    pair, out = {"drafter": root / "models/drafter", "target": root / "models/target"}, root / "home/exports/drafter"
    page = rendered("Config", **pair)
    next(field for field in page.text_input if field.label == "Folder on the server").set_value(str(out)).run()
    assert str(out) in text_of(page.code) and "did not record its weights" in text_of(page.warning)
    assert "drafter.replaced-1" in lens("export", pair["drafter"], "--target", pair["target"], "-o", out, "--force").err


def test_its_choice_is_on_the_choose_page_and_its_exports_serve_as_references(root):
    assert "knows nothing of speed" in text_of(rendered("Choose", target=root / "models/target").info)
    for run in json.loads((root / "runs.json").read_text())[:2]:
        (path := root / "reference.json").write_text(json.dumps(run))
        assert read_exported(path).best_setting.variant.method == "dflash"


def test_a_benchmark_form_that_it_kept_is_filled_in_again(root):
    kept = tab_state.keep_tab_state(json.dumps({"drafts": "2, 3", "budgets": "9", "new_tokens": 40}).encode())
    page = rendered("Benchmark", drafter=root / "models/drafter", target=root / "models/target", choices=kept)
    shown = {field.label: field.value for field in (*page.text_input, *page.number_input)}
    assert [shown[name] for name in ("Draft lengths", "Tree budgets", "New tokens, at most")] == ["2, 3", "9", 40]


def test_every_run_has_a_report_without_its_paths(lens, root):
    for run in runs.recent_runs():
        report = lens("runs", "report", run.id).out
        assert "Versions and conditions" in report and root.name not in report.replace("\\", ""), run.id
