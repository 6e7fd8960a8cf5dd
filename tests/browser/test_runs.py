"""The Runs page, and a calibration's place on it."""

import json
import threading

import pytest
from playwright.sync_api import expect

from dflash_core.api import generate_config, open_pair
from dflash_core.benchmark.request import BenchRequest
from dflash_core.calibration.request import calibration_request
from dflash_core.calibration.settings_found import SettingResult
from dflash_core.calibration.verdict import Calibration
from dflash_core.runs.records import Variant
from dflash_core.stats.intervals import Estimate
from dflash_core.store import runs, traces
from dflash_core.store.run_record import Ending, Status
from scripts.browser import button, downloaded, go_to, settle, visit
from scripts.dashboard import eventually
from tests.support.browsing import each_return, enter, pick, table_rows, unfold
from tests.support.engine import running
from tests.support.files import write_trace
from tests.support.jobs import asking, attached, record, start_benchmark
from tests.support.values import this_pair

pytestmark = pytest.mark.slow

SHOWN = "Show one run"


def stored_run(status=Status.FINISHED, variants=(None,)):
    request = BenchRequest(prompts=asking("a", "b")).model_dump_json()
    run_id = runs.create_run("benchmark", None, None, request, [])
    for variant in variants:
        for prompt in (0, 1):
            runs.add_entry(run_id, "record", record(prompt, [3, 1, 2], variant=variant).model_dump_json())
    if status is not Status.QUEUED:
        runs.end_run(run_id, Ending(status))
    return run_id


def left():
    return [run.id for run in runs.recent_runs()]


@pytest.mark.parametrize("is_chosen", [True, False])
def test_delete_takes_the_run_that_it_names_once(tab, dashboard, is_chosen):
    for _ in range(3):
        stored_run()
    visit(tab, dashboard.link("runs", **({"run": 3} if is_chosen else {})))
    stored_run()
    downloaded(tab, "CSV")  # Any rerun, now that there is a newer run.
    button(tab, "Delete").click()
    tab.get_by_text("Delete Run 3 for good").wait_for()
    stored_run()
    button(tab, "Delete these runs for good").dblclick()
    tab.get_by_text("Deleted Run 3.").wait_for()
    settle(tab)
    assert left() == [5, 4, 2, 1]
    expect(button(tab, "Delete")).to_be_hidden()


def test_an_overlay_stays_and_is_deleted_whole_or_not_at_all(tab, dashboard):
    stored_run(), stored_run(), stored_run(Status.QUEUED)
    visit(tab, dashboard.link("runs"))
    pick(tab, SHOWN, "Run 1")
    tab.keyboard.press("Escape")
    tab.get_by_text("What differed").wait_for()
    stored_run()
    for way in each_return(tab, "Runs"):
        assert [run["run"] for run in json.loads(downloaded(tab, "JSON"))] == [1, 3], way
    button(tab, "Delete").click()
    button(tab, "Delete these runs for good").click()
    tab.get_by_text("Nothing was deleted, because this has not ended: Run 3").wait_for()
    assert left() == [4, 3, 2, 1]


def test_a_running_run_is_exported_as_it_is_at_the_click(tab, dashboard):
    more, done = threading.Event(), threading.Event()
    with running(fault=lambda _, number: number in (4, 9) and not (more if number == 4 else done).wait(180)) as stub:
        run_id = start_benchmark(attached(stub, 10))
        eventually(lambda: len(runs.entries(run_id, "record")) == 2)
        visit(tab, dashboard.link("runs"))
        tab.get_by_text("Waiting for").wait_for()
        more.set()
        eventually(lambda: len(runs.entries(run_id, "record")) == 7)
        assert len(json.loads(downloaded(tab, "JSON"))[0]["records"]) == 7
        done.set()
        tab.get_by_text("Conditions, and the command").wait_for()


def test_the_oldest_of_many_runs_has_its_link_name_and_figures(tab, dashboard):
    stored_run(Status.STOPPED)
    for _ in range(510):
        stored_run(Status.STOPPED, variants=())
    stored_run(Status.STOPPED)
    visit(tab, dashboard.link("runs", run=1))
    expect(tab.get_by_test_id("stDataFrame").locator("table")).to_have_attribute("aria-rowcount", "513")
    expect(table_rows(tab).first.locator("td")).to_contain_text(["512", "/runs?run=512", "stopped", "3"])
    button(tab, "Name").click()
    enter(tab, "A name for run 1", "**before** the fix")
    tab.get_by_text("Run 1 (**before** the fix) was stopped").wait_for()
    visit(tab, dashboard.link("runs", run=9999))
    tab.get_by_text("There is no run 9999").wait_for()


def test_a_stopped_calibration_hides_no_finished_one_and_runs_shows_both(tab, dashboard, drafter, target):
    pair = open_pair(str(drafter), str(target))
    request = calibration_request(pair, generate_config(pair), prompts=asking(*"abcdefghij")).model_dump_json()
    lengths = {"before": Estimate(1.1, 0.1), "after": Estimate(3.5, 0.1)}
    results = [
        SettingResult(field="block_size", value=6, certainty="recommended"),
        SettingResult(field="mask_token_id", value=990, certainty="tied", equals=[983]),
    ]
    found = Calibration(
        values={},
        results=results,
        by_block_size={},
        held_out_prompts=[0, 1],
        answers_from_file=False,
        measured_on=this_pair(pair),
        **lengths,
    )
    for status, facts in ((Status.FINISHED, {"calibration": found.model_dump()}), (Status.STOPPED, {})):
        runs.set_facts(run_id := runs.create_run("calibration", str(drafter), str(target), request, []), facts)
        runs.end_run(run_id, Ending(status))
    write_trace(1, 1000)
    visit(tab, dashboard.link("calibrate", drafter=drafter, target=target))
    expect(tab.get_by_text("Run 2 was stopped")).to_be_visible()

    unfold(tab, "New calibration")
    unfold(tab, "More options")
    tab.get_by_text("Clear the traces").click()
    tab.get_by_text("Delete 1 trace file of 1 kB?").wait_for()
    new = write_trace(2, 1000)
    button(tab, "Clear them").click()
    tab.get_by_text("Cleared 1 trace file of 1 kB.").wait_for()
    assert traces.trace_files() == [new]

    go_to(tab, "Config")
    tab.get_by_role("tab", name="Edit", exact=True).click()
    enter(tab, "mask_token_id", "983")
    tab.get_by_text("Saved. This page").wait_for()
    go_to(tab, "Calibrate")
    expect(tab.get_by_text("another config than the present one")).to_contain_text("mask_token_id was 984")
    expect(tab.get_by_text("Run 1, started 20")).to_be_visible()
    tab.get_by_text("It changes block_size from 16 to 6.").wait_for()
    button(tab, "Apply to the config").click()
    expect(tab.locator("h1")).to_have_text("Config")
    expect(tab.locator(".st-key-applied_config")).to_contain_text('"mask_token_id": 983')
    expect(tab.locator(".st-key-applied_config")).to_contain_text('"block_size": 6')
    visit(tab, dashboard.link("runs", run=1))
    expect(table_rows(tab).nth(1).locator("td")).to_contain_text(["finished", "Calibration", "3.5"])
    tab.get_by_text("acceptance length goes from 1.10").wait_for()


def test_the_tiles_and_the_row_lead_with_a_sweeps_best(tab, dashboard):
    run_id = stored_run(Status.QUEUED, variants=[Variant(method="dflash", drafts=1)])
    runs.add_entry(run_id, "record", record(0, [4, 4, 4], variant=Variant(method="dflash", drafts=4)).model_dump_json())
    runs.end_run(run_id, Ending(Status.FINISHED))
    visit(tab, dashboard.link("runs"))
    expect(tab.get_by_test_id("stMetric").nth(1)).to_contain_text("5.00")
    expect(tab.get_by_text("DFlash, 4 drafts, the best of 2")).to_contain_text("Thinking as the chat template has it")
    expect(table_rows(tab).first.locator("td")).to_contain_text(["Benchmark", "5"])


def test_many_series_look_different_keep_their_plot_and_read_well_in_the_report(tab, dashboard, tmp_path):
    name = "a-training-run-with-a-long-name/learning-rate-3e-4/checkpoint-"
    stored_run(variants=[Variant(method="dflash", drafts=1, checkpoint=f"{name}{step}") for step in range(10)])
    visit(tab, dashboard.link("runs"))
    chart = tab.locator(".st-key-chart_by_position .live-chart")
    expect(chart.locator(".legendtext")).to_have_count(10)
    looks = chart.evaluate("chart => chart.data.map(({ line }) => line.color + line.dash)")
    assert len(set(looks)) == 10
    assert chart.locator(".nsewdrag").bounding_box()["height"] > 140
    assert chart.locator(".legend .scrollbar").evaluate("bar => bar.getBBox().height") == 0
    assert "1 draft" in tab.content() and "1 drafts" not in tab.content()

    (report := tmp_path / "report.html").write_text(downloaded(tab, "HTML report"))
    tab.set_viewport_size({"width": 700, "height": 900})
    tab.goto(report.as_uri())
    broken = """cells => cells.flatMap(({ firstChild: text }) => [...text.data.matchAll(/[a-z]+/gi)].filter((word) => {
        const range = new Range();
        range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(String))"""
    assert tab.locator("th").count() > 5 and tab.locator("th").evaluate_all(broken) == []
