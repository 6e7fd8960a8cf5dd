"""What release 6de81a3 stored. It wrote format-1/ itself, and exported its first run as run-1.json."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dflash_core.benchmark.comparison import read_exported
from dflash_core.calibration.kind import CALIBRATION
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.config import saved
from dflash_core.origins import Origin
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.store import library, runs
from tests.support.files import contents
from tests.support.pages import rendered, text_of

HERE = Path(__file__).parent
UPLOAD, CONFIG_ID = "upload:bbb9c5ba60013f10", "ebce14ce274e11b7"
(EXPORTED,) = json.loads((HERE / "run-1.json").read_text())


@pytest.fixture(autouse=True)
def released_folder(home):
    shutil.copytree(HERE / "format-1", home, dirs_exist_ok=True)
    with closing(sqlite3.connect(home / "store.sqlite3")) as store:
        store.executescript((home / "store.sql").read_text())
    before = contents(HERE / "format-1")
    yield
    assert before.items() <= contents(home).items()


def test_the_upload_opens_with_its_name_note_and_bytes():
    (entry,) = library.library()
    assert (entry.location, entry.name, entry.note) == (UPLOAD, "step 900", "before the restart")
    checkpoint, (stored,) = open_model(UPLOAD), HERE.glob("format-1/uploads/*/files/*")
    assert (checkpoint.name, len(checkpoint.tensors), checkpoint.why_unrunnable) == ("step 900", 14, None)
    assert checkpoint_digest(checkpoint, lambda *_: None) == hashlib.sha256(stored.read_bytes()).hexdigest()


def test_the_saved_config_opens_with_its_origins_and_by_its_link(demo_target):
    selection, config = saved.restore(CONFIG_ID)
    assert (selection.drafter, selection.target, config["block_size"]) == (DEMO_DRAFTER, DEMO_TARGET, 4)
    assert (config.origins["block_size"].origin, config.origins["head_dim"].origin) == (Origin.EDITED, Origin.WEIGHTS)
    assert any('"block_size": 4' in code.value for code in rendered("Config", config=CONFIG_ID).code)


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], value) for key, value in then.items()}
    return [without_new_keys(*each) for each in zip(now, then, strict=True)] if isinstance(then, list) else now


def assert_keeps_the_rest(request, before):
    """All of a released request but how it named its contenders."""
    renamed = {"estimate": "answers_from_file", "beside": "replay_run"}
    for key in before.keys() - {"drafter", "config", "methods", "eagle3", "rivals", "reference"}:
        assert without_new_keys(request[renamed.get(key, key)], before[key]) == before[key], key


def test_the_benchmark_has_all_that_the_release_exported(lens):
    (now,) = lens("runs", "export", 1).json
    for key in EXPORTED.keys() - {"variants", "request"}:
        assert without_new_keys(now[key], EXPORTED[key]) == EXPORTED[key], key
    assert now["request"]["contenders"] == [
        {"method": "dflash", "drafter": DEMO_DRAFTER, "config": EXPORTED["request"]["config"], "name": ""}
    ]
    assert_keeps_the_rest(now["request"], EXPORTED["request"])
    assert lens("runs", "list", "--json").json["runs"][1]["speedup"] == EXPORTED["speedup"]


def test_a_run_that_the_release_exported_can_be_compared_against():
    assert read_exported(HERE / "run-1.json").best_setting.acceptance_length.value == EXPORTED["acceptance_length"]


def test_the_calibration_keeps_its_findings(lens):
    stored = CALIBRATION.result(2)
    assert stored.found.applied_to(stored.starting_config)["target_layer_ids"] == [6, 15, 22, 28]
    assert (f"{stored.found.before.value:.2f}", f"{stored.found.after.value:.2f}") == ("3.00", "3.94")
    assert [len(gaps) for gaps in stored.heatmap.values()] == [30] * 4
    assert "target_layer_ids[3]" in lens("runs", "show", 2).out


def test_the_pages_show_both_runs():
    app = rendered("Runs")
    app.multiselect[0].set_value([1, 2]).run()
    assert not app.exception and not app.error
    assert {metric.label: metric.value for metric in app.metric}["Acceptance length"] == "2.59"
    assert any("Finding" in table.value for table in app.table)
    assert "3.00 to 3.94" in text_of(app.warning)


def test_its_runs_can_be_named():
    runs.rename_run(1, " before\nthe fix ")
    assert runs.load_run(1).title == "Run 1 (before the fix)"
