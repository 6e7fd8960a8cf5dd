"""The report of every kind of run: what it holds, and what it must not."""

import getpass
import json
import re
import shutil
import socket

import pytest
from markdown_it import MarkdownIt

from dflash_core import api
from dflash_core.kinds import KINDS, shared_report
from dflash_core.sharing.formats import MOST_CHARACTERS, as_html, as_markdown
from dflash_core.sharing.privacy import Scrubber
from dflash_core.sharing.report import Report, Section, bar_chart
from dflash_core.store import runs
from tests.support.adapting import learnable_target, stated, texts
from tests.support.ggufs import tiny_drafter
from tests.support.traffic import busy_server
from tests.support.values import DOWN, changed_copy

MARKS = ("zanzibar", "quokka", "mongoose", "wombat", "narwhal", "pangolin", "axolotl", "tapir", "127.0.0.1:")


@pytest.mark.slow
def test_no_report_holds_a_prompt_category_folder_name_or_value_of_the_environment(lens, tmp_path, monkeypatch):
    for name in ("USER", "LOGNAME"):
        monkeypatch.setenv(name, "narwhal")
    monkeypatch.setenv("DFLASH_LENS_API_KEY", "pangolin-key")
    home = tmp_path / "narwhal" / "mongoose"
    target = learnable_target(home / "wombat-target")
    drafter = stated(tiny_drafter(home / "wombat run" / "wombat-1", target))
    config = json.loads((drafter / "config.json").read_text()) | {"_name_or_path": str(home), "owner": "tapir"}
    config["dflash_lens_target"] = {"name": "tapir folder", "samples": {}}
    (drafter / "config.json").write_text(json.dumps(config))
    (own := home / "tapir.json").write_text(json.dumps(config | {"num_attention_heads": 3}))
    other = changed_copy(drafter, drafter.with_name("wombat-2"), {DOWN: lambda values: values * 2})
    rows = [{"prompt": text, "category": f"quokka {number % 2}"} for number, text in enumerate(texts(30))]
    (prompts := home / "mongoose.jsonl").write_text("\n".join(map(json.dumps, rows)))
    work = ["--target", target, "--prompts", prompts, "--max-new-tokens", 8, "--name", "axolotl"]

    lens("checkup", drafter, "--config", own, *work, "-o", tmp_path / "own.md", "--export", home / "wombat-out")
    lens("bench", drafter, "--rank-with", other, *work)
    lens("track", drafter, other, "--against", other, *work)
    assert "never saw" in (got := lens("adapt", drafter, *work, "--steps", 2, "-o", home / "wombat-adapted")).out, got
    shutil.rmtree(other)
    lens("checkup", drafter, *work, "--set", "mask_token_id=1", "--trace-folder", other, "--trace-url", "127.0.0.1:9")
    with busy_server(falls_after=10) as server:
        assert api.monitor([server.url], duration_s=3, interval_s=0.1, name="axolotl").alerts

    stored = runs.recent_runs()
    assert {run.kind for run in stored} == {kind.name for kind in KINDS}
    assert "Mended in the config" in (tmp_path / "own.md").read_text()
    written = [tmp_path / "own.md", home / "wombat-out/README.md"]
    written += [api.write_report(run.id, tmp_path / f"{run.id}.{kind}") for run in stored for kind in ("html", "md")]
    for path in written:
        text = path.read_text().replace("\\", "")
        assert not [mark for mark in (*MARKS, tmp_path.name) if mark in text], path.name
        assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import|https?:", text), path.name
        assert "Versions and conditions" in text and "has no re" not in text, path.name
    exported = json.loads((home / "wombat-out/config.json").read_text())
    assert "wombat" not in json.dumps({key: value for key, value in exported.items() if "dflash_lens" in key})


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("/srv/my models/acme-v2/config.json is empty.", "[hidden] is empty."),
        (
            "acme-v2 has no head, in /opt/x/y.py: see https://a.example/b.",
            "[hidden] has no head, in [hidden]: see [hidden].",
        ),
        ("Cannot reach 10.1.2.3:8000 or ~/x, for upload:09ab", "Cannot reach [hidden] or [hidden], for [hidden]"),
        ("No answer from gpu9.", "No answer from [hidden]."),
        ("The key a-long-secret failed", "The key [hidden] failed"),
        ("Heads 32/8/128, 12 tokens/s, a full model and owner/name", None),
    ],
)
def test_foreign_text_is_scrubbed(monkeypatch, text, scrubbed):
    monkeypatch.setenv("ANYTHING", "a-long-secret")
    assert Scrubber(["/srv/my models/acme-v2", "/srv/full/model", "owner/name", "http://gpu9:80"])(text) == (
        scrubbed or text
    )


def test_the_user_and_the_host_are_scrubbed(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7.acme")
    assert Scrubber()("ada on gpu7, gpu7.acme; adapt") == "[hidden] on [hidden], [hidden]; adapt"


def test_text_stays_text_and_markdown_fits_an_issue():
    hostile = "<b>x</b> [a](b) | `c`"
    rows = [{"A": hostile, "B": "y" * 400}] * 5000
    chart = bar_chart("Long", [(hostile, float(number)) for number in range(1000)])
    report = Report("Title", [hostile], [Section("Rows", rows=rows, charts=[chart]), Section("Empty")])
    markdown, html = as_markdown(report), as_html(report)
    assert len(markdown) <= MOST_CHARACTERS and "more are in the HTML report" in markdown and "999.00" in markdown
    for page in (html, MarkdownIt("commonmark").enable("table").render(markdown)):
        assert "<b>" not in page and "<a " not in page and "&lt;b&gt;x" in page and "Empty" not in page
    assert html.count("<tr>") == 5001


def test_a_report_goes_only_with_the_weights_and_the_config_that_it_is_about(lens, tiny_ggufs, tmp_path):
    drafter, pair = tiny_ggufs.drafter_folder, ["--target", tiny_ggufs.target_folder]
    (prompts := tmp_path / "prompts.txt").write_text("one\ntwo")
    lens("bench", drafter, *pair, "--engine", "replay", "--prompts", prompts, "--max-new-tokens", 8)
    assert lens("runs", "report", 1).out == as_markdown(shared_report(1))
    assert lens("runs", "report", 1, "-o", tmp_path / "report.pdf").status == 2
    out, other = tmp_path / "out", changed_copy(drafter, tmp_path / "other", {DOWN: lambda values: values * 2})
    assert "did not measure these weights" in lens("export", other, *pair, "-o", out, "--readme", 1).err
    assert (
        "had another config" in lens("export", drafter, *pair, "-o", out, "--readme", 1, "--set", "rope_theta=77").err
    )
    assert lens("export", drafter, *pair, "-o", out, "--readme", 1).status == 0
    assert (out / "README.md").read_text().startswith("---\ntags:\n- speculative-decoding\n---\n\n# DFlash Lens")

    assert lens("export", other, *pair, "-o", out, "--force").status == 0 and not (out / "README.md").exists()
    (out / "README.md").write_text("mine")
    assert lens("export", drafter, *pair, "-o", out, "--force", "--readme", 1).status == 2
    assert (out / "README.md").read_text() == "mine"
