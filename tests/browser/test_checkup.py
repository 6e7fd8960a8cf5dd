import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.pair.examples import DEMO_FOLDER, DEMO_TARGET, SHAPES_TARGET
from dflash_core.store import runs
from scripts.browser import button, downloaded, settle, upload, visit
from tests.support.browsing import enter, unfold

pytestmark = pytest.mark.slow


def test_a_bare_upload_the_button_a_reload_and_the_report(shared_traces, tab, dashboard, demo_target, tmp_path):
    bare = shutil.copy(DEMO_FOLDER / "model.safetensors", tmp_path / "zanzibar.safetensors")
    visit(tab, dashboard.link(target=DEMO_TARGET))
    upload(tab, bare)
    tab.get_by_text("To calibrate and replay, it loads the drafter").wait_for()
    tab.wait_for_timeout(500)
    button(tab, "Run the checkup").dblclick()
    tab.get_by_text("Calibration: ").wait_for()
    tab.reload()
    button(tab, "Stop").click()  # Shorter answers are enough, and other tests have traced those.
    button(tab, "Go on").wait_for()
    assert [run.kind for run in runs.recent_runs()] == ["calibration", "weights", "checkup"]
    unfold(tab, "New checkup")
    enter(tab, "New tokens, at most", "24")
    settle(tab)
    button(tab, "Start").click()
    tab.get_by_text("Calibration: ").wait_for()
    tab.reload()
    tab.get_by_text("Ready: under its calibrated config").wait_for(timeout=600_000)
    tab.get_by_text("--speculative-config").wait_for()
    settle(tab)
    assert [run.kind for run in runs.recent_runs()][:3] == ["choice", "calibration", "checkup"]
    (report := tmp_path / "report.html").write_text(downloaded(tab, "Report to share"))
    assert "zanzibar" not in report.read_text() + downloaded(tab, "As Markdown")
    button(tab, "Apply its config, and measure its speed").click()
    expect(tab.locator("h1")).to_have_text("Benchmark")
    tab.get_by_text("With a saved config").wait_for()

    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(report.as_uri())
    assert asked[-1:] == [report.as_uri()] and tab.locator("figure svg rect").count() > 5


def test_a_target_alone_gets_a_config_to_train(tab, dashboard):
    visit(tab, dashboard.link(target=SHAPES_TARGET))
    tab.get_by_role("link", name="Get a config to train").click()
    tab.get_by_role("tab", name="A config to train").click()
    tab.get_by_text("It has 1,730,213,120 parameters").wait_for()
    enter(tab, "Parameters, at most", "1B")
    tab.get_by_text("the most that a budget of 1B parameters allows").wait_for()
    assert '"num_hidden_layers": 2' in downloaded(tab, "Download config.json")
