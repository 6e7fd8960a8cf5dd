import hashlib
import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.pair.pair import open_model
from dflash_core.store import library
from scripts.benchmarks.upload import interrupted_upload
from scripts.browser import PLAIN_HOST, button, downloaded, go_to, upload, visit
from scripts.dashboard import Dashboard, eventually
from tests.support.browsing import large_drafter, slow_uploads
from tests.support.files import drafter_shapes, make_drafter, make_target, target_shapes, write_shards
from tests.support.tiny import random_weights, tiny_spec
from tests.support.torch_files import save_state, save_trap

pytestmark = pytest.mark.slow

HOSTILE = "=![x](http://127.0.0.1:9/leak) <img src=x> **bold**"
DRAGGED = """bytes => {
    const dragged = new DataTransfer();
    dragged.items.add(new File([new Uint8Array(bytes)], "dropped.safetensors"));
    return dragged;
}"""


def test_it_arrives_identical_across_a_reload_and_a_kill_without_crypto_subtle(tab, tmp_path, home):
    slow_uploads(tab, 20e6)
    outcome = interrupted_upload(tab, large_drafter(tmp_path / "model.safetensors"), home)
    assert (outcome.is_identical, outcome.has_crypto_subtle) == (True, False)
    assert outcome.sent_share <= 1.2  # Of 20 chunks, two may be on their way at each interruption.


def test_cancel_keeps_the_headers_and_the_weights_can_follow(tab, dashboard, tmp_path, home):
    path = large_drafter(tmp_path / "model.safetensors")
    slow_uploads(tab, 20e6)
    status = upload(visit(tab, dashboard.link()), path)
    expect(status).to_contain_text("MB/s")
    button(tab, "Cancel").click()
    expect(status).to_contain_text("Cancelled")
    assert not list(home.glob("uploads/*/parts/*.part"))
    button(tab, "Send the weights").click()
    go_to(tab, "Tensors")
    (stored,) = eventually(lambda: list(home.glob("uploads/*/files/*")))
    assert hashlib.sha256(stored.read_bytes()).digest() == hashlib.sha256(path.read_bytes()).digest()


def test_a_folder_and_a_drop_under_a_base_path_with_a_token(tab, tmp_path, drafter):
    folder = make_target(tmp_path / "sharded")
    (folder / "model.safetensors").unlink()
    write_shards(folder, target_shapes())
    with Dashboard("--allow-host", PLAIN_HOST, base_path="/tools/lens") as shared:
        visit(tab, shared.link().replace("127.0.0.1", PLAIN_HOST))
        expect(upload(tab, folder, "target")).to_contain_text("stored and verified")
        tab.get_by_text("language model,").wait_for()
        tab.get_by_role("tab", name="Upload").first.click()
        files = tab.evaluate_handle(DRAGGED, list(drafter.read_bytes()))
        tab.locator(".st-key-upload_drafter .zone").dispatch_event("drop", {"dataTransfer": files})
        tab.get_by_text("DFlash drafter,").wait_for()
        go_to(tab, "Compare")
        tab.locator(".st-key-stack .barlayer").wait_for()
        go_to(tab, "Config")
        assert '"hidden_size": 64' in downloaded(tab, "Download config.json")
        assert shared.token not in tab.url
    assert sorted(len(open_model(entry.location).headers) for entry in library.library()) == [1, 2]


def test_a_file_that_is_no_checkpoint_is_refused_with_its_cause(tab, dashboard, tmp_path):
    (pointer := tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    expect(upload(visit(tab, dashboard.link()), pointer)).to_contain_text("Git LFS pointer")
    assert not library.library()


def test_names_stay_text_on_every_page_and_in_the_csv(tab, dashboard, tmp_path, target):
    made = make_drafter(tmp_path, drafter_shapes() | {HOSTILE: [5000]})
    drafter = shutil.move(made, tmp_path / "**a** <b>.safetensors")
    visit(tab, dashboard.link(drafter=drafter, target=target))
    for page in ("Models", "Compare", "Config", "Calibrate", "Tensors"):
        go_to(tab, page)
        expect(tab.get_by_test_id("stSidebar")).to_contain_text("**a** <b>.safetensors")
        assert not tab.get_by_test_id("stMain").locator("img, a[href*=leak]").count()
    assert f"'{HOSTILE}" in downloaded(tab, "Download CSV")


def test_a_trainers_torch_file_opens_once_it_is_whole_and_one_with_code_is_refused(tab, dashboard, tmp_path, home):
    weights = random_weights(tiny_spec())
    sprung = save_trap(trap := tmp_path / "traps" / "model.pt", weights)
    expect(upload(visit(tab, dashboard.link()), trap)).to_contain_text("refused by torch's restricted loader")
    assert not sprung.exists() and not library.library() and not list(home.glob("uploads/*/files/*"))
    folder = save_state(tmp_path / "run-step5" / "training_state.pt", weights).parent
    save_state(folder / "training_state_rank0.pt", {})
    expect(upload(tab, folder)).to_contain_text("run-step5 is stored")
    tab.get_by_text("DFlash drafter,").wait_for()
    assert [path.name for path in home.glob("uploads/*/files/*")] == ["training_state.pt"]
    assert not open_model(library.library()[0].location).why_unrunnable
