"""The Training page, and the values of weights on Tensors and Compare."""

import os
import shutil

import pytest
from playwright.sync_api import expect

from dflash_core.store import runs
from dflash_core.training.results import load_training
from scripts.browser import button, go_to, settle, visit
from scripts.dashboard import eventually
from tests.support.browsing import enter, pick
from tests.support.values import DOWN, changed_copy, with_nan


def points(tab, name):
    chart = tab.locator(".st-key-training_length .live-chart")
    return chart.evaluate("(chart, name) => chart.data?.find((trace) => trace.name === name)?.x", name)


@pytest.mark.slow
def test_a_watched_folder_is_followed_and_survives_a_killed_server(tab, dashboard, tiny_ggufs, tmp_path):
    folder, drafter = tmp_path / "run *1*", tiny_ggufs.drafter_folder
    shutil.copytree(drafter, folder / "checkpoint-100")
    (prompts := tmp_path / "prompts.jsonl").write_text('{"ask": "a", "category": "**x**"}\n{"ask": "b"}\n{}\n' * 3)
    visit(tab, dashboard.link("training", target=tiny_ggufs.target_folder))
    enter(tab, "Folder", str(folder))
    tab.get_by_text("A path or Hub data set").click()
    enter(tab, "Path or Hub id of the prompts", str(prompts))
    tab.get_by_text("holds no prompts").wait_for()
    enter(tab, "Column", "ask")
    tab.get_by_text("Skipped 3 unusable rows").wait_for()
    expect(tab.get_by_test_id("stTable").first).to_contain_text("**x**")
    enter(tab, "New tokens, at most", "16")
    pick(tab, "Against", "N-gram lookup")
    settle(tab)
    button(tab, "Start").dblclick()
    tab.get_by_text("Healthy: the weights of step 100").wait_for()

    changed_copy(drafter, folder / "checkpoint-200", {DOWN: lambda weight: weight * 2})
    changed_copy(drafter, folder / "checkpoint-300", {DOWN: with_nan})
    os.truncate(shutil.copytree(drafter, folder / "checkpoint-400") / "model.safetensors", 9000)

    def shows_all_of_it():
        tab.get_by_text("Not healthy: 1 broken checkpoint (step 300)").wait_for()
        tab.get_by_text("step 400 (incomplete)").wait_for()
        eventually(
            lambda: [points(tab, name) for name in ("Scored", "Broken", "Incomplete")] == [[100, 200], [300], [400]]
        )
        best = load_training(1).curve.best.row
        expect(tab.get_by_text(f"The best is {best.title}")).to_contain_text("n-gram")
        expect(tab.get_by_test_id("stCode").filter(has_text="vllm serve")).to_contain_text(best.location)

    shows_all_of_it()
    dashboard.kill()
    eventually(lambda: not runs.active_runs())
    dashboard.start()
    visit(tab, dashboard.link("training", target=tiny_ggufs.target_folder))
    tab.get_by_text("Run 1 was interrupted").wait_for()
    shows_all_of_it()

    shutil.copy(drafter / "model.safetensors", folder / "checkpoint-400")
    button(tab, "Go on").dblclick()
    tab.get_by_text("Its weights are those of step 100").wait_for()
    eventually(lambda: points(tab, "Scored") == [100, 200, 400])
    assert len(runs.recent_runs()) == 2


def test_values_are_read_on_request_and_kept(tab, dashboard, tiny_ggufs, tmp_path):
    drafter = changed_copy(
        tiny_ggufs.drafter_folder, tmp_path / "later", {DOWN: with_nan, "fc.weight": lambda w: w * 2}
    )
    visit(tab, dashboard.link("tensors", drafter=drafter, target=tiny_ggufs.target_folder))
    button(tab, "Read the values").dblclick()
    tab.get_by_text(f"1 NaN or infinite value in {DOWN}").wait_for()
    go_to(tab, "Compare")
    tab.get_by_role("tab", name="With another drafter").click()
    enter(tab, "Reference drafter or config", str(tiny_ggufs.drafter_folder))
    button(tab, "Compare the values").click()
    tab.get_by_text("2 moved: 1 by a median of 100%").wait_for()
    tab.get_by_text("Relative change, by layer and part").wait_for()
    expect(tab.get_by_text("not compared")).to_have_count(0)
    go_to(tab, "Tensors")
    tab.get_by_text("RMS, by layer and part").wait_for()
    assert len(runs.recent_runs()) == 2


@pytest.mark.slow
def test_any_followed_folder_can_be_shown_again_and_its_commands_follow_its_files(
    lens, tab, dashboard, tiny_ggufs, tmp_path
):
    (prompts := tmp_path / "prompts.txt").write_text("a\nb")
    for name, step in (("first", 100), ("second", 200)):
        shutil.copytree(tiny_ggufs.drafter_folder, tmp_path / name / f"checkpoint-{step}")
        lens(
            "track", tmp_path / name, "--target", tiny_ggufs.target_folder, "--prompts", prompts, "--max-new-tokens", 8
        )
    visit(tab, dashboard.link("training", target=tiny_ggufs.target_folder))
    tab.get_by_text("Serve step 200").wait_for()
    pick(tab, "Followed folder", str(tmp_path / "first"))
    tab.get_by_text("Serve step 100").wait_for()
    shutil.rmtree(tmp_path / "first")
    tab.reload()
    expect(tab.get_by_text("Nothing to serve")).to_contain_text("checkpoint-100, which was deleted")
    expect(tab.get_by_text("vllm serve")).to_have_count(0)
