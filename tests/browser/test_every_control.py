"""Every button and download, on every page and for every kind of run. The controls are found, not listed."""

import shutil
from contextlib import suppress

import pytest

from dflash_core.api import generate_config, open_pair
from dflash_core.config import saved
from dflash_core.kinds import KINDS
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS
from dflash_core.store import library, runs
from dflash_core.store.home import data_folder
from dflash_core.store.traces import trace_files
from dflash_lens.app.navigation import TITLES
from tests.support.adapting import learnable_target, prompts_file, stated
from tests.support.crawler import Crawler
from tests.support.engine import running
from tests.support.ggufs import tiny_drafter
from tests.support.values import DOWN, changed_copy

pytestmark = pytest.mark.slow


def unshare_traces():
    """One control clears the traces, which other tests may be reading. From here on, this home has links to them."""
    folder = data_folder("traces")
    shared, files = folder.resolve(), [path.relative_to(folder) for path in trace_files()]
    folder.unlink()
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # An unfinished one has got its name by now.
            (folder / file).hardlink_to(shared / file)


def test_no_control_raises(shared_traces, lens, tab, dashboard, demo_target, tmp_path):
    drafter = shutil.copytree(DEMO_FOLDER, tmp_path / "run" / "checkpoint-1")
    other = changed_copy(drafter, tmp_path / "run" / "checkpoint-2", {DOWN: lambda weight: weight * 2})
    pair, work = [drafter, "--target", demo_target], ["--prompts", DEMO_PROMPTS, "--max-new-tokens", 24]
    with running() as stub:
        for command in (
            ["bench", "--engine", "vllm", "--url", stub.url, *work],
            ["choose", drafter, other, "--target", demo_target, "--engine", "replay", "--drafts", "3,7", *work],
            ["bench", *pair, *work, "--limit", 2],
            ["calibrate", *pair, *work],
            ["track", drafter.parent, "--target", demo_target, *work],
            ["weights", drafter],
            ["weights", drafter, "--against", other],
            *[["bench", "--engine", "vllm", "--url", stub.url]] * 2,
            ["monitor", "--url", stub.url, "--interval", 0.2, "--duration", 1],
            ["export", *pair, "--format", "gguf", "-o", data_folder("exports") / "checkpoint-1"],
        ):
            assert lens(*command).status == 0, command
    tiny = {"target": learnable_target(tmp_path / "tiny-target")}
    tiny["drafter"] = stated(tiny_drafter(tmp_path / "tiny-drafter", tiny["target"]))
    adapting = ["--prompts", prompts_file(tmp_path / "prompts.txt"), "--max-new-tokens", 16, "--steps", 30]
    assert lens("adapt", tiny["drafter"], "--target", tiny["target"], *adapting, "-o", tmp_path / "adapted").status == 0
    assert lens("checkup", *pair, *work).status == 0
    unshare_traces()
    for folder in (drafter, other):
        library.remember(str(folder), folder.name, "dflash", (folder / "model.safetensors").stat().st_size)
    stored = runs.recent_runs()
    assert {run.kind for run in stored} == {kind.name for kind in KINDS}

    chosen = {"drafter": drafter, "target": demo_target}
    wrong = generate_config(open_pair(*map(str, chosen.values()))).with_values({"num_attention_heads": 3})
    faulty = saved.save(saved.Selection(*map(str, chosen.values())), wrong)
    links = [
        dashboard.link("" if title == "Models" else title.lower(), **(tiny if title == "Adapt" else chosen))
        for title in TITLES
        if title != "Runs"
    ]
    one_of_each = [run for run in stored if run.id not in (8, 9) and not (run.kind == "choice" and run.id != 2)]
    links += [
        dashboard.link("config", config=faulty.config_id),
        dashboard.link("config", target=demo_target),
        dashboard.link("runs", run=8) + "&run=9",
        *(dashboard.link("runs", run=run.id, **chosen) for run in one_of_each),
    ]
    tab.on("filechooser", lambda _: None)
    used, lost, used_on_runs = set(), set(), set()
    for link in links:
        # Each kind of run has its own files to download, but what the page shows around every run is used once.
        is_runs = "/runs" in link
        crawler = Crawler(tab, link, {each for each in used_on_runs if is_runs and each.kind != "download"})
        lost |= crawler.crawl()
        used |= {each.label for each in crawler.used}
        used_on_runs |= crawler.used if is_runs else set()
    assert not lost
    assert used >= {
        "As training data",
        "Values of run 6",
        "Download the GGUF",
        "Overwrite",
        "Start",
        "Copy",
        "Clear them",
        "Fix",
        "Forget it",
        "Run the checkup",
        "Report to share",
    }
