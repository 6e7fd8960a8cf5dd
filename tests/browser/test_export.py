"""Export on the Config page, the commands under it, and intervals as they are drawn."""

import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.benchmark.request import BenchRequest
from dflash_core.runs.records import Variant
from dflash_core.store import runs
from dflash_core.store.run_record import RECORD, Ending, Status
from scripts.browser import button, settle, visit
from tests.support.browsing import enter, field
from tests.support.files import contents, make_drafter
from tests.support.jobs import asking, record
from tests.support.values import change_a_value

pytestmark = pytest.mark.slow

FOLDER = "Folder on the server"


def open_export(tab):
    tab.get_by_role("tab", name="Export and serve").click()
    settle(tab)


@pytest.fixture
def source(tab, dashboard, tiny_ggufs, tmp_path):
    drafter = shutil.copytree(tiny_ggufs.drafter_folder, tmp_path / "drafter")
    open_export(visit(tab, dashboard.link("config", drafter=drafter, target=tiny_ggufs.target_folder)))
    return drafter


def test_overwrite_and_exported_hold_only_for_what_the_form_shows(tab, source, tmp_path):
    before = contents(first := make_drafter(tmp_path / "first").parent)
    enter(tab, FOLDER, str(first))
    button(tab, "Export").click()
    button(tab, "Overwrite").wait_for()
    field(tab, FOLDER).fill(str(second := tmp_path / "second"))
    button(tab, "Overwrite").click()
    expect(button(tab, "Overwrite")).to_be_hidden()
    settle(tab)
    assert contents(first) == before and not second.exists()

    def rerun(card):
        enter(tab, "How many", card)

    exported = tab.get_by_text(f"Exported to {second}")
    button(tab, "Export").click()
    exported.wait_for()
    change_a_value(second / "model.safetensors")
    rerun("2")
    tab.get_by_text("Changed since that export: what the folder holds").wait_for()
    expect(exported).to_be_hidden()
    button(tab, "Export").click()
    button(tab, "Overwrite").click()
    exported.wait_for()
    change_a_value(source / "model.safetensors")
    rerun("1")
    tab.get_by_text("Changed since that export: the drafter's weights").wait_for()
    expect(exported).to_be_hidden()


def test_a_typed_edit_holds_the_export_back_and_commands_are_explained_and_copied(tab, source):
    tab.get_by_role("tab", name="Edit", exact=True).click()
    field(tab, "block_size").fill("3")
    open_export(tab)
    expect(tab.get_by_text("Apply or discard your edits to block_size")).to_be_visible()
    expect(button(tab, "Export")).to_be_disabled()
    tab.get_by_role("tab", name="Edit", exact=True).click()
    button(tab, "Apply").click()
    open_export(tab)
    tab.get_by_text("Replace EXPORTED_DRAFTER with the drafter's path").wait_for()
    tab.locator(".st-key-copy_serve_vllm button").click()
    field(tab, FOLDER).fill("")
    field(tab, FOLDER).press("Control+V")
    expect(field(tab, FOLDER)).to_have_value(
        tab.get_by_test_id("stCode").filter(has_text="vllm serve").inner_text().strip()
    )


def test_a_mended_gguf_is_downloaded(tab, dashboard, tiny_ggufs, tmp_path):
    open_export(visit(tab, dashboard.link("config", drafter=tiny_ggufs.drafter, target=tiny_ggufs.target)))
    enter(tab, FOLDER, str(out := tmp_path / "mended"))
    button(tab, "Export").click()
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download the GGUF").click()
    assert download.value.suggested_filename == "mended.gguf"
    assert download.value.path().read_bytes() == (out / "model.gguf").read_bytes()
    (out / "model.gguf").write_text("Another file")
    assert tab.request.get(download.value.url).status == 410


def test_a_withheld_interval_is_not_drawn(tab, dashboard):
    run_id = runs.create_run("benchmark", None, None, BenchRequest(prompts=asking(*"abcdef")).model_dump_json(), [])
    for drafts, prompts in ((4, 6), (5, 2)):
        for prompt in range(prompts):
            own = record(prompt, [3, 2, prompt % 3], variant=Variant(method="dflash", drafts=drafts))
            runs.add_entry(run_id, RECORD, own.model_dump_json())
    runs.end_run(run_id, Ending(Status.FINISHED))
    chart = visit(tab, dashboard.link("runs")).locator(".st-key-chart_sweep_acceptance_length")
    expect(chart.locator(".barlayer .point")).to_have_count(2)
    assert chart.locator("path.xerror").count() == 1
