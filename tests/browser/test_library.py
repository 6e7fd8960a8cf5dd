"""Uploads in the library, and two checkpoints side by side."""

import os
import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.pair.pair import open_model
from dflash_core.store import library
from scripts.browser import button, go_to, settle, upload, visit
from scripts.dashboard import eventually
from tests.support.browsing import each_return, enter, field, large_drafter, pick, sidebar, slow_uploads, table_rows
from tests.support.files import trained_drafter, write_json

pytestmark = pytest.mark.slow


def stored_as():
    """By name, each entry's weights."""
    opened = {entry.name: open_model(entry.location) for entry in library.library()}
    return {name: (each.fetch(print) / each.weight_files[0]).read_bytes() for name, each in opened.items()}


def test_each_checkpoint_is_its_own_entry_and_is_deleted_alone(tab, dashboard, tmp_path):
    steps = [trained_drafter(tmp_path / f"step-{step}.safetensors") for step in (1, 2)]
    expect(upload(visit(tab, dashboard.link()), steps)).to_contain_text("are stored and verified")
    assert stored_as() == {step.name: step.read_bytes() for step in steps}
    expect(sidebar(tab)).to_contain_text("step-2")
    settle(tab)
    other = visit(tab.context.new_page(), tab.url)
    pick(tab, "Library entry", "step-2")
    button(tab, "Delete").click()
    tab.get_by_text("Delete step-2.safetensors for good, with its uploaded step-2.safetensors?").wait_for()
    button(tab, "Delete for good").dblclick()
    tab.get_by_text("Deleted step-2.safetensors").wait_for()
    assert stored_as() == {"step-1.safetensors": steps[0].read_bytes()}
    expect(sidebar(tab)).not_to_contain_text("step-2")
    go_to(other, "Tensors")
    other.get_by_text("It may have been deleted").wait_for()


def test_a_trainers_folder_gives_all_its_checkpoints_and_marks_a_cut_one(tab, dashboard, tmp_path):
    steps = {
        step: trained_drafter(tmp_path / "out" / f"checkpoint-{step}" / "model.safetensors") for step in (9, 10, 11)
    }
    os.truncate(steps[10], 50_000)
    status = upload(visit(tab, dashboard.link()), tmp_path / "out")
    expect(status).to_contain_text("out/checkpoint-11, out/checkpoint-9 are stored and verified")
    expect(status).to_contain_text("out/checkpoint-10: model.safetensors is cut short")
    expect(table_rows(tab).filter(has_text="checkpoint-10")).to_contain_text("damaged")
    expect(table_rows(tab).filter(has_text="whole")).to_have_count(2)


def test_a_later_config_joins_its_weights_and_other_json_is_no_drafter(tab, dashboard, tmp_path, target):
    slow_uploads(visit(tab, dashboard.link()), 40e6)
    status = upload(tab, large_drafter(tmp_path / "model.safetensors"))
    expect(status).to_contain_text("MB/s")
    upload(tab, write_json(tmp_path / "tokenizer.json", {"model": {"vocab": {}}}))
    expect(status).to_contain_text("is not a drafter's config")
    upload(tab, write_json(tmp_path / "mine.json", {"block_size": 6}))
    expect(status).to_contain_text("config.json joined model.safetensors")
    expect(status).to_contain_text("stored and verified")
    (checkpoint,) = (open_model(entry.location) for entry in library.library())
    assert (checkpoint.config.content, checkpoint.why_unrunnable) == ({"block_size": 6}, None)
    upload(tab, target / "config.json")
    tab.get_by_text("is a language model's config, not a drafter's").wait_for()
    expect(sidebar(tab)).to_contain_text("model.safetensors")


def test_an_identical_upload_is_kept_once_and_namesakes_compare_without_a_target(tab, dashboard, tmp_path, home):
    first, second = (trained_drafter(tmp_path / run / "model.safetensors") for run in "ab")
    status = upload(visit(tab, dashboard.link()), first)
    expect(status).to_contain_text("stored and verified")
    upload(tab, shutil.copy(first, tmp_path))
    expect(status).to_contain_text("in the library already")
    (entry,) = library.library()
    for path in (shutil.copy(first, tmp_path / "best.safetensors"), second):
        upload(tab, path)
        expect(status).to_have_text(f"{path.name} is stored and verified.")
    assert len({path.stat().st_ino for path in home.glob("uploads/*/files/*")}) == 2

    own, reference = (f"model.safetensors (upload {e.location[7:13]})" for e in (library.library()[0], entry))
    expect(sidebar(tab)).to_contain_text(own)
    expect(table_rows(tab).first).to_contain_text(own)
    go_to(tab, "Compare")
    pick(tab, "From the library", reference)
    for way in each_return(tab, "Compare"):
        expect(tab.get_by_text(f"{own} beside {reference}"), way).to_contain_text("weight files differ")
    bars = tab.locator(".st-key-Reference_Heads-and-layers .bartext")
    expect(bars).to_have_text(["2", "8", "2"] * 2)
    enter(tab, "Reference drafter or config", str(second))
    button(tab, "Compare their SHA-256").click()
    tab.get_by_text("weight files are identical").wait_for()


def test_a_choice_holds_when_the_page_is_left_at_once(tab, dashboard, tmp_path, drafter):
    visit(tab, dashboard.link(drafter=drafter))
    tensors = tab.get_by_test_id("stSidebarNav").get_by_role("link", name="Tensors")
    field(tab, "Drafter path or Hub id").fill(str(trained_drafter(tmp_path / "typed.safetensors")))
    button(tab, "Open drafter").click()
    tensors.click()
    expect(tab.get_by_text("typed.safetensors: DFlash drafter")).to_be_visible()

    go_to(tab, "Models")
    held = []
    tab.route("**/register", lambda route: held.append(route))
    upload(tab, trained_drafter(tmp_path / "sent.safetensors"))
    go_to(tab, "Tensors")
    eventually(lambda: tab.wait_for_timeout(50) or held)[0].continue_()
    expect(tab.get_by_text("sent.safetensors: DFlash drafter")).to_be_visible()
