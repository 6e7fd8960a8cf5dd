"""Asking an engine from the Config page."""

from playwright.sync_api import expect

from scripts.browser import button, settle, visit
from scripts.dashboard import Dashboard
from tests.support.ggufs import COMMAND, rewritten


def test_an_engine_is_asked_from_its_card_and_its_answer_lasts_as_long_as_the_content(tab, tiny_ggufs, tmp_path):
    mine = rewritten(tiny_ggufs.drafter, tmp_path / "mine.gguf", keep_record=True)
    with Dashboard(**COMMAND) as dashboard:
        visit(tab, dashboard.link("config", drafter=mine, target=tiny_ggufs.target))
        expect(tab.get_by_text("llama.cpp b11549, by our rules")).to_be_visible()
        button(tab, "Ask llama.cpp").dblclick()
        expect(tab.get_by_text("by its own loader")).to_be_visible(timeout=60_000)
        tab.reload()
        expect(tab.get_by_text("In effect: taps [0, 2]; mask token 259").first).to_be_visible()

        rewritten(tiny_ggufs.drafter, mine, {"dflash.attention.scale": "large"}, keep_record=True)
        tab.reload()
        settle(tab)
        button(tab, "Ask llama.cpp").click()
        expect(tab.get_by_text("Our rules for llama.cpp b11549 say: Loads")).to_be_visible(timeout=60_000)

        visit(tab, dashboard.link("config", drafter=tiny_ggufs.drafter_folder, target=tiny_ggufs.target_folder))
        button(tab, "Ask SGLang").click()
        expect(tab.get_by_text("Unknown. It is not installed.")).to_be_visible()
