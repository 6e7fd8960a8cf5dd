import json
import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, DEMO_TARGET
from scripts.browser import button, downloaded, go_to, settle, visit
from tests.conftest import ROOT
from tests.support.browsing import POINTS, choose_prompts, enter, every_page_is_served, unfold
from tests.support.files import write_json
from tests.support.jobs import worker_of


def test_every_page_opens(tab, dashboard):
    every_page_is_served(tab, dashboard)


def test_from_the_first_page_through_an_edit_to_a_run_whose_charts_grow(tab, dashboard, demo_target):
    visit(tab, dashboard.link())
    button(tab, "Runnable demo").click()
    tab.get_by_text("small demonstration").wait_for()
    go_to(tab, "Config")
    tab.get_by_role("tab", name="Edit", exact=True).click()
    enter(tab, "block_size", "6")
    tab.get_by_text("Saved. This page").wait_for()
    tab.reload()
    settle(tab)
    tab.get_by_role("tab", name="Edit as JSON").click()
    tab.locator("textarea").fill('{"typed": "but not applied"}')
    text = downloaded(tab, "Download config.json")
    assert json.loads(text)["dflash_config"]["block_size"] == 6
    assert text.strip() == tab.locator(".st-key-applied_config code").text_content().strip()

    go_to(tab, "Benchmark")
    enter(tab, "How many prompts", "4")
    enter(tab, "New tokens, at most", "40")
    button(tab, "Start").click()
    first = tab.wait_for_function(POINTS).json_value()
    tab.wait_for_function(f"{POINTS} > {first}")
    expect(button(tab, "Stop")).to_be_visible()
    second = tab.context.new_page()
    second.goto(tab.url)
    second.get_by_text("Run 1").first.wait_for()
    tab.get_by_text("Conditions, and the command").wait_for()
    assert tab.locator(".answer u").count() and tab.locator(".answer b").count()
    results = load_results(1)
    assert (results.run.status, results.request.first_drafter.config) == ("finished", json.loads(text))
    assert (results.best.variant.drafts, results.best.requests, results.best.identical_outputs) == (
        5,
        4,
        True,
    )


@pytest.mark.slow
def test_a_dead_worker_shows_its_cause_and_a_reload_finds_the_next_run_to_stop(tab, dashboard, demo_target):
    visit(tab, dashboard.link("benchmark", drafter=DEMO_DRAFTER, target=DEMO_TARGET))
    button(tab, "Start").click()
    button(tab, "Stop").wait_for()
    worker_of(1).kill()
    tab.get_by_text("The worker was killed").wait_for()
    unfold(tab, "New run")
    button(tab, "Start").click()
    button(tab, "Stop").wait_for()
    tab.reload()
    button(tab, "Stop").click()
    tab.get_by_text("Run 2 was stopped").wait_for()


@pytest.mark.slow
def test_calibration_fills_its_heatmap_live_and_apply_marks_what_it_found(shared_traces, tab, dashboard, demo_target):
    visit(tab, dashboard.link(drafter=DEMO_DRAFTER, target=DEMO_TARGET))
    tab.get_by_text("Start from the bare file").click()
    tab.get_by_text("From the bare file", exact=True).wait_for()
    go_to(tab, "Calibrate")
    enter(tab, "New tokens, at most", "24")
    button(tab, "Start").click()
    tab.locator(".st-key-heatmap .heatmaplayer image").wait_for()
    expect(button(tab, "Stop")).to_be_visible()
    button(tab, "Apply to the config").click()
    expect(tab.locator("h1")).to_have_text("Config")
    expect(tab.get_by_role("row").filter(has_text="mask_token_id").first).to_contain_text("tied")


@pytest.mark.slow
def test_context_lengths_give_a_curve_with_the_window_marked(tab, dashboard, demo_target, tmp_path):
    (documents := tmp_path / "documents.txt").write_text((ROOT / "docs/benchmarks.md").read_text())
    drafter = shutil.copytree(DEMO_FOLDER, tmp_path / "drafter")
    window = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 128, "use_sliding_window": True}
    write_json(drafter / "config.json", json.loads((drafter / "config.json").read_text()) | window)
    visit(tab, dashboard.link("benchmark", drafter=drafter, target=demo_target))
    choose_prompts(tab, documents)
    enter(tab, "New tokens, at most", "8")
    enter(tab, "Context lengths", "1k, 64k")
    tab.get_by_text("do not fit the target's 8,192 positions").wait_for()
    enter(tab, "Context lengths", "64, 256")
    enter(tab, "Prompts for each length", "5")
    button(tab, "Start").click()
    tab.get_by_text("window of 128 lies between them").wait_for()
    for name in ("acceptance_length", "speedup"):
        expect(tab.locator(f".st-key-chart_curve_{name} .annotation")).to_have_text("Window: 128")
        expect(tab.locator(f".st-key-chart_curve_{name} .point")).to_have_count(2)
    expect(tab.get_by_role("columnheader", name="Prompt tokens")).to_be_visible()
