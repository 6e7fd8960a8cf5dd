"""The Choose page, and a config of another family."""

from playwright.sync_api import expect

from dflash_core.kinds import load_results
from dflash_core.store import runs
from scripts.browser import button, go_to, settle, visit
from tests.support.browsing import enter
from tests.support.families import family_drafter
from tests.support.ggufs import tiny_target


def test_drafters_the_mtp_head_and_lookup_end_in_one_sentence(tab, dashboard, tmp_path):
    tiny_target(target := tmp_path / "target", "qwen3.5", mtp=True)
    eagle3, dspark = (family_drafter(tmp_path / case, target, case) for case in ("eagle3", "dspark"))
    visit(tab, dashboard.link("config", drafter=eagle3, target=target))
    tab.get_by_role("tab", name="Edit", exact=True).click()
    tab.get_by_text("norm_before_residual", exact=True).filter(visible=True).click()
    settle(tab)
    button(tab, "Apply").click()
    tab.get_by_text("Saved. This page").wait_for()

    go_to(tab, "Choose")
    tab.get_by_role("combobox", name="Drafters").fill(str(dspark))
    tab.get_by_role("option", name="Add").click()
    tab.keyboard.press("Escape")
    settle(tab)
    enter(tab, "How many prompts", "5")
    enter(tab, "New tokens, at most", "12")
    enter(tab, "Draft lengths", "1, 2")
    settle(tab)
    button(tab, "Start").dblclick()
    tab.locator(".st-key-choice_drafts .scatterlayer .trace").first.wait_for()

    results = load_results(1)
    assert results.request.first_drafter.config["norm_before_residual"] and len(runs.recent_runs()) == 1
    assert {variant.contender for variant in results.standings} == {"eagle3", "dspark", "MTP", "n-gram"}
    visit(tab, dashboard.link("choose", target=target))  # As from a link, with no drafter.
    expect(
        tab.get_by_role("alert").or_(tab.get_by_role("status")).filter(has_text=results.choices[0].verdict)
    ).to_have_count(1)
    expect(tab.locator(".st-key-choice_drafts .scatterlayer .trace")).to_have_count(4)
