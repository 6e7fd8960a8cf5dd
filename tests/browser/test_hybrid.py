"""A hybrid target on the pages: whether it fits, and a live tree."""

import pytest
from playwright.sync_api import expect

from dflash_core.kinds import load_results
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.store import runs
from scripts.browser import button, settle, visit
from scripts.dashboard import Dashboard
from tests.support.browsing import enter, unfold
from tests.support.tiny import tiny_pair

pytestmark = pytest.mark.slow

POINTS = "document.querySelector('.st-key-chart_acceptance_length .live-chart')?.data?.[1]?.y.length"


def test_a_tree_on_a_hybrid_streams_into_the_charts(tab, dashboard, tmp_path):
    tiny_pair(tmp_path, "qwen3.5")
    visit(tab, dashboard.link("benchmark", drafter=tmp_path / "drafter.safetensors", target=tmp_path / "target"))
    enter(tab, "Tree budgets", "60")
    enter(tab, "Draft lengths", "3")
    enter(tab, "New tokens, at most", "64")
    button(tab, "Start").click()
    first = tab.wait_for_function(POINTS).json_value()
    tab.wait_for_function(f"{POINTS} > {first}")
    expect(button(tab, "Stop")).to_be_visible()
    tab.reload()
    unfold(tab, "Conditions, and the command")
    tab.get_by_text("PyTorch, without flash-linear-attention").wait_for()
    chain, tree, _ = load_results(1).summaries
    assert (tree.variant.tree_budget, tree.identical_outputs) == (60, True)
    assert tree.acceptance_length.value > chain.acceptance_length.value


def test_the_plan_follows_the_setting_and_the_card(tab, dashboard):
    visit(tab, dashboard.link("config", drafter=SHAPES_DRAFTER, target=SHAPES_TARGET))
    tab.get_by_role("tab", name="Export and serve").click()
    expect(tab.get_by_text("✓ fits")).to_have_count(3)
    tab.get_by_text("not a measurement").wait_for()
    enter(tab, "Requests at once", "16")
    expect(tab.get_by_text("✗ does not fit")).to_have_count(2)
    tab.get_by_text("Lower the requests at once to 5").wait_for()
    enter(tab, "How many", "2")
    expect(tab.get_by_text("✓ fits")).to_have_count(3)
    expect(tab.locator("code", has_text="vllm serve")).to_contain_text("--tensor-parallel-size 2 --max-model-len 4096")
    enter(tab, "Context, in tokens", "300000")
    tab.get_by_text("beyond the target's 262,144 positions").wait_for()
    enter(tab, "Context, in tokens", "2048")
    expect(tab.locator("code", has_text="sglang")).to_contain_text("--context-length 2048 --max-running-requests 16")


def test_a_job_that_does_not_fit_starts_only_once_that_is_overruled(tab, gpus, starts, drafter, target):
    gpus({"gib": 2})
    with Dashboard() as dashboard:
        visit(tab, dashboard.link("benchmark", drafter=drafter, target=target))
        tab.get_by_text("Memory, by arithmetic: fits").wait_for()
        tab.get_by_text("vLLM", exact=True).click()
        tab.get_by_text("This job does not fit vLLM").wait_for()
        expect(button(tab, "Start")).to_be_disabled()
        tab.get_by_text("Skip the memory check").click()
        settle(tab)
        button(tab, "Start").click()
        tab.get_by_text("Conditions, and the command").wait_for()
    assert [run.status for run in runs.recent_runs()] == ["finished"]


def test_the_warning_that_a_verdict_counts_is_not_folded_away(tab, dashboard):
    visit(tab, dashboard.link("config", drafter=SHAPES_DRAFTER, target=SHAPES_TARGET))
    tab.get_by_text("Loads, with 1 warning").wait_for()
    expect(tab.get_by_text("GGUF has one causal switch").first).to_be_visible()
