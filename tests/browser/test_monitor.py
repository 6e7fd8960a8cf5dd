"""The Monitor and Adapt pages."""

import time

import pytest
from playwright.sync_api import expect

from dflash_core.monitoring.kind import MONITOR
from dflash_core.store import runs
from scripts.browser import button, go_to, settle, visit
from scripts.dashboard import eventually, free_port
from tests.support.adapting import learnable_target, prompts_file, stated
from tests.support.browsing import choose_prompts, enter
from tests.support.ggufs import tiny_drafter
from tests.support.traffic import busy_server

pytestmark = pytest.mark.slow


def line(tab, key):
    return tab.evaluate(f"document.querySelector('.st-key-{key} .live-chart')?.data?.[0].y") or []


def test_the_whole_history_outlives_a_killed_server_and_a_restarted_dashboard(tab, dashboard):
    def stretches():
        drawn = "".join(" " if value is None else "x" for value in line(tab, "monitor_acceptance_length"))
        return [len(each) for each in drawn.split()]

    with busy_server(port=(port := free_port())) as stub:
        visit(tab, dashboard.link("monitor"))
        enter(tab, "Seconds between readings", "1")
        enter(tab, "Servers' URLs", stub.url)
        settle(tab)
        button(tab, "Start").dblclick()
        eventually(lambda: sum(stretches()) >= 3)
    tab.get_by_text("Nothing answers at").first.wait_for()
    eventually(lambda: MONITOR.result(1).facts.events[0].at + 2 < time.time())
    with busy_server(port=port) as stub:
        before = eventually(lambda: len(found := stretches()) >= 2 and found[-1] >= 3 and found)
        dashboard.kill()
        eventually(lambda: not runs.active_runs())
        dashboard.start()
        visit(tab, dashboard.link("monitor"))
        after = eventually(lambda: len(found := stretches()) > len(before) and found[-1] >= 3 and found)
        assert after[0] == before[0] and after[1] >= before[1] and len(runs.recent_runs()) == 1
        stub.falls_after = 0
        expect(tab.get_by_test_id("stAlertContentError")).to_contain_text("that it had before")
    assert "restarted" in " ".join(each.text for each in MONITOR.result(1).facts.events)


def test_a_drafter_is_adapted_stopped_taken_up_again_and_benchmarked(tab, dashboard, tmp_path):
    drafter = stated(tiny_drafter(tmp_path / "drafter", target := learnable_target(tmp_path / "target")))
    visit(tab, dashboard.link("adapt", drafter=drafter, target=target))
    choose_prompts(tab, prompts_file(tmp_path / "prompts.txt"))
    enter(tab, "New tokens, at most", "16")
    enter(tab, "Minutes of training", "0.25")
    tab.get_by_text("24 prompts train it").wait_for()
    settle(tab)
    button(tab, "Start").dblclick()
    eventually(lambda: len(line(tab, "adapting_length")) > 1)
    button(tab, "Stop").click()
    tab.get_by_text("is kept and not judged").wait_for()
    button(tab, "Go on").dblclick()
    tab.get_by_text("Training goes on from there").wait_for()
    go_to(tab, "Training")
    tab.get_by_text("Better: on 8 prompts").wait_for()
    assert len(line(tab, "adapting_loss")) > 10 and len(runs.recent_runs()) == 2
    go_to(tab, "Adapt")
    button(tab, "Benchmark the adapted drafter").click()
    expect(tab.locator("h1")).to_have_text("Benchmark")
    expect(tab.get_by_test_id("stSidebar")).to_contain_text("adapted-1")
