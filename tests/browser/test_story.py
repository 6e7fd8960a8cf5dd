import json

from playwright.sync_api import expect

from dflash_core.jobs.results import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from scripts.browser import button, downloaded, go_to, settle, visit
from tests.support.browsing import enter, unfold
from tests.support.jobs import worker_of

POINTS = "document.querySelector('.st-key-chart_acceptance_length .live-chart')?.data?.[0].y.length"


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
    assert (results.run.status, results.request.config) == ("finished", json.loads(text))
    assert (results.headline.variant.drafts, results.headline.requests, results.headline.identical_outputs) == (
        5,
        4,
        True,
    )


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
