"""A GGUF pair on the pages, with a real llama.cpp."""

import pytest
from playwright.sync_api import expect

from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_model
from scripts.browser import button, go_to, settle, upload, visit
from scripts.dashboard import Dashboard
from tests.support.browsing import enter
from tests.support.ggufs import COMMAND, rewritten, stored_tensors

pytestmark = pytest.mark.slow


def test_from_upload_through_a_fix_to_a_finished_benchmark(tab, tiny_ggufs, tmp_path, monkeypatch, home):
    faults = {"dflash.target_layers": [0, 2], "general.description": "A header that is long. " * 20_000}
    wrong = rewritten(tiny_ggufs.drafter, tmp_path / "drafter-F32.gguf", faults)
    for name, value in COMMAND.items():
        monkeypatch.setenv(name, value)
    with Dashboard() as dashboard:
        visit(tab, dashboard.link())
        expect(upload(tab, wrong, weights=False)).to_contain_text("Only the headers")
        tab.get_by_text("GGUF (dflash), F32, 32.0 bits a weight").wait_for()
        button(tab, "Send the weights").click()
        expect(upload(tab, tiny_ggufs.target, "target")).to_contain_text("stored and verified")
        tab.get_by_text("language model,").wait_for()
        go_to(tab, "Tensors")
        tab.get_by_text("dflash.target_layers: [0, 2]").wait_for()

        go_to(tab, "Config")
        tab.get_by_text("without the plus one").wait_for()
        expect(tab.get_by_text("Does not run")).to_have_count(0)
        button(tab, "Fix").first.click()
        tab.get_by_text("llama.cpp runs what the file says").wait_for()
        settle(tab)
        tab.get_by_role("tab", name="Export and serve").click()
        button(tab, "Export").click()
        expect(tab.locator("code", has_text="llama-server")).to_contain_text("model.gguf --spec-type draft-dflash")
        (mended,) = home.glob("exports/*/model.gguf")
        assert open_model(str(mended)).gguf_value("dflash.target_layers") == [1, 3]
        assert stored_tensors(mended) == stored_tensors(wrong)

        go_to(tab, "Benchmark")
        tab.get_by_text("llama.cpp", exact=True).click()
        tab.get_by_text("The target must be a GGUF").wait_for()
        enter(tab, "How many prompts", "3")
        button(tab, "Start").click()
        button(tab, "Is it my config or my engine?").wait_for()
        tab.locator(".st-key-chart_acceptance_length .scatterlayer .trace").first.wait_for()
        assert "Traceback" not in dashboard.log.read_text()
    results = load_results(1)
    assert (results.run.status, results.engine.name, results.best.requests) == ("finished", "llamacpp", 3)
    assert results.best.acceptance_length.value > 1 and results.best.speedup
