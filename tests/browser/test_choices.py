"""What the user chose survives a change of page, a reload and Back, and a download is what the screen shows."""

import csv
import io
import json

import pytest
from playwright.sync_api import expect

from dflash_core.pair.examples import DEMO_DRAFTER, SHAPES_DRAFTER, SHAPES_TARGET
from dflash_core.store import runs
from dflash_core.store.run_record import Ending, Status
from scripts.browser import button, downloaded, go_to, settle, visit
from tests.support.browsing import each_return, enter, field, sidebar, unfold
from tests.support.engine import running
from tests.support.files import drafter_shapes, make_drafter, make_target
from tests.support.jobs import ended

pytestmark = pytest.mark.slow


def applied(tab):
    return tab.locator(".st-key-applied_config")


def open_tab(tab, name):
    tab.get_by_role("tab", name=name, exact=True).click()
    settle(tab)


def test_the_benchmark_form_and_its_attached_run_stay(tab, dashboard, drafter, target, tmp_path):
    older = runs.create_run("benchmark", str(drafter), str(target), '{"prompts": [{"messages": []}]}', [])
    runs.end_run(older, Ending(Status.STOPPED))
    (prompts := tmp_path / "mine.txt").write_text("one\ntwo\nthree")
    visit(tab, dashboard.link("benchmark", drafter=drafter, target=target))
    unfold(tab, "New run")
    for choice in ("vLLM", "Attach by URL", "A file"):
        tab.get_by_text(choice, exact=True).click()
    tab.locator("input[type=file]").set_input_files(prompts)
    tab.get_by_text("3 prompts").wait_for()
    with running(key="sk-secret") as stub:
        typed = {"URL": stub.url, "Requests at once": "1, 2", "New tokens, at most": "48"}
        for label, text in (typed | {"API key": "sk-secret"}).items():
            enter(tab, label, text)
        settle(tab)
        button(tab, "Start").dblclick()
        tab.get_by_text("Run 2, DFlash").wait_for()
        assert (ended(2).status, len(runs.recent_runs())) == ("finished", 2)
    for way in each_return(tab, "Benchmark"):
        expect(tab.get_by_text("Run 2, DFlash"), way).to_be_visible()
        expect(tab.get_by_text("Using mine.txt"), way).to_be_attached()
        assert {label: field(tab, label).input_value() for label in typed} == typed, way
    assert not any(b"sk-secret" in path.read_bytes() for path in runs.data_folder().rglob("*") if path.is_file())
    visit(tab, dashboard.link("benchmark", drafter=drafter, target=target))
    expect(tab.get_by_text("Run 2, DFlash")).to_be_visible()


def test_the_tensors_side_and_search_stay_and_the_csv_is_what_was_typed(tab, dashboard):
    visit(tab, dashboard.link("tensors", drafter=SHAPES_DRAFTER, target=SHAPES_TARGET))
    tab.get_by_test_id("stMain").get_by_text("Target", exact=True).click()
    tab.get_by_text("holding 1,199 tensors").wait_for()
    for search, count in [("q_proj", 17), ("17408x5120", 130), ("lm_head", 1), ("", 1199), ("layers.0.", 25)]:
        field(tab, "Search").fill(search)
        rows = csv.DictReader(io.StringIO(downloaded(tab, "Download CSV")))
        assert sum(int(row["count"]) for row in rows) == count, search
    for way in each_return(tab, "Tensors"):
        expect(tab.get_by_text("holding 25 tensors"), way).to_be_visible()


def test_an_applied_config_is_set_aside_with_a_word_and_comes_back(tab, dashboard, target, tmp_path):
    visit(tab, dashboard.link("config", drafter=DEMO_DRAFTER, target=target))
    open_tab(tab, "Edit")
    enter(tab, "block_size", "6")
    tab.get_by_text("Saved. This page").wait_for()
    go_to(tab, "Models")
    with_config, said = sidebar(tab).get_by_text("With a saved config"), tab.get_by_text("config is set aside")

    enter(tab, "Target path or Hub id", str(make_target(tmp_path / "other")))
    expect(said).to_be_visible()
    expect(with_config).to_be_hidden()
    settle(tab)
    tab.go_back()
    expect(with_config).to_be_visible()
    settle(tab)
    expect(field(tab, "Target path or Hub id")).to_have_value(str(target))
    expect(said).to_be_hidden()

    for is_bare in (True, False, True):
        settle(tab)
        tab.get_by_text("Start from the bare file").click()
        expect(said).to_be_visible(visible=is_bare)
        expect(with_config).to_be_visible(visible=not is_bare)
    button(tab, "Apply it to this pair").click()
    expect(with_config).to_be_visible()
    go_to(tab, "Config")
    expect(applied(tab)).to_contain_text('"block_size": 6')


def test_no_edit_is_discarded_by_applying_another_or_by_leaving(tab, dashboard, drafter, target):
    visit(tab, dashboard.link("config", drafter=drafter, target=target))
    open_tab(tab, "Edit")
    field(tab, "block_size").fill("6")
    open_tab(tab, "Edit as JSON")
    text = field(tab, "config.json")
    text.fill(json.dumps(json.loads(text.input_value()) | {"first": 1}))
    button(tab, "Apply").click()
    expect(applied(tab)).to_contain_text('"first": 1')
    settle(tab)
    text.fill(json.dumps(json.loads(text.input_value()) | {"second": 2}))
    open_tab(tab, "Edit")
    for way in each_return(tab, "Config"):
        expect(field(tab, "block_size"), way).to_have_value("6")
        expect(tab.get_by_text("or export: your edits to block_size, the JSON text"), way).to_be_visible()
    button(tab, "Apply").click()
    assert json.loads(downloaded(tab, "Download config.json"))["block_size"] == 6
    open_tab(tab, "Edit as JSON")
    button(tab, "Apply").click()
    assert (
        json.loads(downloaded(tab, "Download config.json")).items()
        >= {"first": 1, "second": 2, "block_size": 6}.items()
    )
    expect(tab.get_by_text("Not applied")).to_be_hidden()


def test_the_first_page_says_what_this_is_and_config_judges_for_the_users_engine(tab, dashboard):
    visit(tab, dashboard.link())
    expect(tab.get_by_test_id("stMain")).to_contain_text("DFlash Lens takes a speculative-decoding drafter")
    button(tab, "Qwen3.6-27B shapes").click()
    expect(sidebar(tab)).to_contain_text("Qwen3.6-27B drafter")
    go_to(tab, "Compare")
    expect(tab.get_by_role("row").filter(has_text="rope_theta")).to_contain_text("(guess)")
    open_tab(tab, "With another drafter or config")
    enter(tab, "Reference drafter or config", DEMO_DRAFTER)
    expect(tab.get_by_role("row").filter(has_text="mask_token_id")).to_contain_text("248,070 (guess)")
    go_to(tab, "Config")
    cards = (
        tab.get_by_test_id("stColumn")
        .filter(has_text="Loads")
        .or_(tab.get_by_test_id("stColumn").filter(has_text="Does not run"))
    )
    expect(cards).to_have_count(4)
    expect(cards.first).to_contain_text("vLLM")
    tab.get_by_text("SGLang", exact=True).first.click()
    expect(cards).to_have_count(1)
    for way in each_return(tab, "Config"):
        expect(cards, way).to_contain_text(["SGLang"])
        expect(tab.get_by_text("Does not run"), way).to_be_hidden()


def test_the_export_names_what_it_overwrites_and_the_commands_follow_what_was_written(
    tab, dashboard, drafter, target, tmp_path
):
    visit(tab, dashboard.link("config", drafter=drafter, target=target))
    open_tab(tab, "Export and serve")
    vllm, sglang = (tab.locator("code", has_text=program) for program in ("vllm serve", "sglang.launch_server"))
    expect(vllm).to_contain_text("EXPORTED_DRAFTER")
    for name, cause in ((str(target), "never replaces"), ("", "is empty")):
        field(tab, "Folder on the server").fill(name)
        button(tab, "Export").click()
        tab.get_by_text(cause).wait_for()
        expect(button(tab, "Overwrite")).to_be_hidden()

    earlier = make_drafter(out := tmp_path / "out", drafter_shapes(layers=3)).read_bytes()
    tab.get_by_text("speculators (vLLM only)").click()
    field(tab, "Folder on the server").fill(str(out))
    button(tab, "Export").click()
    tab.get_by_text("already holds model.safetensors. Overwriting moves that").wait_for()
    assert "--force" not in tab.get_by_test_id("stMain").inner_text()
    button(tab, "Overwrite").dblclick()
    tab.get_by_text(f"is now in {out}.replaced-1").wait_for()
    assert [(path / "model.safetensors").read_bytes() for path in tmp_path.glob("out.*")] == [earlier]
    assert "speculators_config" in json.loads((out / "config.json").read_text())
    for way in each_return(tab, "Config"):
        expect(field(tab, "Folder on the server"), way).to_have_value(str(out))
        expect(applied(tab), way).to_contain_text("speculators_config")
        expect(vllm, way).to_contain_text(f'"model": "{out}"')
        expect(sglang, way).to_have_count(0)

    enter(tab, "Folder on the server", str(tmp_path / "never-written"))
    tab.get_by_text("Authors' layout (their package, vLLM, SGLang)", exact=True).click()
    open_tab(tab, "Edit")
    enter(tab, "block_size", "6")
    tab.get_by_text("Saved. This page").wait_for()
    open_tab(tab, "Export and serve")
    tab.get_by_text("Changed since that export: the config and the format").wait_for()
    expect(vllm).to_contain_text(f'"model": "{out}", "num_speculative_tokens": 15')
    expect(sglang).to_have_count(0)
