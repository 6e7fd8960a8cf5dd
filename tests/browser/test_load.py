"""Large runs, large models and many tabs. These wait for things to happen; none is timed."""

import threading

import pytest
from playwright.sync_api import expect

from dflash_core.benchmark.series import MAX_POINTS
from scripts.benchmarks.headers import write_target
from scripts.browser import button, downloaded, go_to, upload, visit
from tests.support.browsing import enter, large_drafter, slow_uploads
from tests.support.engine import running
from tests.support.files import make_drafter
from tests.support.jobs import attached, start_benchmark, stop_job

pytestmark = pytest.mark.slow

CHART = "document.querySelector('.st-key-chart_tokens_per_s .live-chart')"


def test_the_zoom_is_kept_through_ten_thousand_requests(tab, dashboard, tmp_path):
    zoomed = threading.Event()
    with running(fault=lambda _, number: number > 500 and not zoomed.wait(180)) as stub:
        start_benchmark(attached(stub, 10_000, concurrencies=[4]))
        tab.goto(dashboard.link("benchmark"))
        area = tab.locator(".st-key-chart_tokens_per_s .nsewdrag")
        tab.wait_for_function(f"{CHART}?.data?.[0].x.at(-1) > 400")
        corners = {"source_position": {"x": 60, "y": 30}, "target_position": {"x": 200, "y": 100}}
        area.drag_to(area, steps=5, force=True, **corners)  # Plotly covers the page during a drag.
        view = tab.wait_for_function(f"!{CHART}.layout.xaxis.autorange && {CHART}.layout.xaxis.range").json_value()
        zoomed.set()
        tab.wait_for_function(f"{CHART}?.data[0].x.at(-1) == 10000")
        tab.get_by_text("Conditions, and the command").wait_for()
    assert tab.evaluate(f"{CHART}.layout.xaxis.range") == view
    assert tab.evaluate(f"{CHART}.data[0].x.length") <= MAX_POINTS

    go_to(tab, "Runs")
    (report := tmp_path / "report.html").write_text(downloaded(tab, "HTML report"))
    tab.goto(report.as_uri())
    expect(tab.locator(".barlayer").first).to_be_visible()


def test_a_target_with_200_000_tensors_can_be_searched(tab, dashboard, tmp_path):
    visit(tab, dashboard.link("tensors", target=write_target(tmp_path, 200_000)))
    tab.get_by_text("holding 200,000 tensors").wait_for()
    tab.get_by_text("Fold repeated layers").click()
    tab.get_by_text("The first 5,000 are shown").wait_for()
    enter(tab, "Search", "layers.3.mlp.experts.17.")
    tab.get_by_text("1 row, holding 1 tensor.").wait_for()


def test_ten_tabs_keep_their_own_pair_and_edits_during_a_job_and_an_upload(tab, dashboard, tmp_path, target):
    with running(delay_s=0.2) as stub:
        run_id = start_benchmark(attached(stub, 5000))
        slow_uploads(tab, 0.5e6)
        status = upload(visit(tab, dashboard.link()), large_drafter(tmp_path / "model.safetensors"))
        tabs = {size: tab.context.new_page() for size in range(2, 11)}
        for size, other in tabs.items():
            visit(other, dashboard.link("config", drafter=make_drafter(tmp_path / f"own-{size}"), target=target))
            other.get_by_role("tab", name="Edit", exact=True).click()
            enter(other, "block_size", str(size))
            other.get_by_text("Saved. This page").wait_for()
        for other in (watching := [tabs[2], tabs[5], tabs[7], tabs[10]]):
            other.get_by_role("link", name="Next: benchmark").click()
            button(other, "Stop").wait_for()
        for size, other in tabs.items():
            if other in watching:
                go_to(other, "Config")
            expect(other.locator(".st-key-applied_config")).to_contain_text(f'"block_size": {size},')
            expect(other.get_by_test_id("stSidebar")).to_contain_text(f"own-{size}")
        expect(status).to_contain_text("/s")
        stop_job(run_id)
