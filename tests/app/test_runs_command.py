"""`runs`, and the gates of `bench`. The stand-in server's acceptance length is exactly 3."""

import csv
import json

import pytest

from dflash_core.runs.records import Acceptance
from dflash_core.store import runs
from tests.support.engine import running
from tests.support.files import write_json

QUESTIONS = [f"Question {number}" for number in range(6)]


@pytest.fixture
def bench(lens, tmp_path):
    with running() as stub:

        def run(*flags, prompts=QUESTIONS):
            file = write_json(tmp_path / "prompts.json", prompts)
            return lens("bench", "--engine", "vllm", "--url", stub.url, "--prompts", file, "--json", *flags)

        yield run


def test_runs_are_listed_shown_compared_exported_and_deleted(lens, bench, tmp_path):
    assert lens("runs", "list", "--json").json == {"runs": []}
    bench("--name", "=before")
    bench("--max-new-tokens", 64, prompts=QUESTIONS[::-1][:5])
    listed = lens("runs", "list", "--json").json["runs"]
    assert [(run["id"], run["name"], run["acceptance_length"]) for run in listed] == [(2, "", 3), (1, "=before", 3)]
    assert "=before" in lens("runs", "list").out
    assert lens("runs", "show", 1, "--json").json["best"]["acceptance_length"] == 3
    assert "3.00" in lens("runs", "show", 1).out

    compared = lens("runs", "compare", 1, 2, "--json").json
    assert [(each["prompts"], each["acceptance_length_change"]["value"]) for each in compared["changes"]] == [(5, 0)]
    assert {"Setting": "max_new_tokens", "Run 1": "128", "Run 2": "64"} in compared["differences"]
    assert "differ in max-new-tokens (64 against 128)" in lens("runs", "compare", 1, 2).out

    for suffix in ("json", "csv", "html"):
        assert lens("runs", "export", 1, 2, "-o", tmp_path / f"runs.{suffix}").status == 0
    assert [len(run["records"]) for run in json.loads((tmp_path / "runs.json").read_text())] == [6, 5]
    assert len(list(csv.DictReader((tmp_path / "runs.csv").read_text("utf-8-sig").splitlines(True)))) >= 11
    assert "Run 1 (=before)" in (tmp_path / "runs.html").read_text()

    assert (lens("runs", "delete", 1, 3).status, len(runs.recent_runs())) == (2, 2)
    assert "Deleted Run 1 (=before)" in lens("runs", "delete", 1).err
    assert [run.id for run in runs.recent_runs()] == [2]
    assert {lens("runs", command, 1).status for command in ("show", "export", "delete")} == {2}


@pytest.mark.parametrize(("least", "status"), [(3, 0), (3.01, 1)])
def test_a_minimum_acceptance_length_decides_the_exit_status(bench, least, status):
    outcome = bench("--min-acceptance-length", least)
    (gate,) = outcome.json["gates"]
    assert (outcome.status, gate["passed"], gate["value"]) == (status, not status, 3)


def test_a_figure_that_was_not_measured_fails_its_gate(lens):
    with running(speculates=False) as stub:
        outcome = lens("bench", "--engine", "vllm", "--url", stub.url, "--limit", 2, "--min-acceptance-length", 1)
    assert outcome.status == 1 and "was not measured" in outcome.err


def test_a_drop_is_judged_on_the_prompts_that_both_runs_have(lens, bench, tmp_path):
    bench()
    (run,) = lens("runs", "export", 1).json
    for record in run["records"]:  # 4 on the first five prompts and 1 on the last, so 3.5 over all of them.
        record["acceptance"] = Acceptance.of_steps([3 * (record["prompt"] < 5)] * 3, 12, 4).model_dump()
    reference, shared = write_json(tmp_path / "reference.json", [run]), ["A new one", *QUESTIONS[4::-1]]
    failed, passed = (bench("--against", reference, "--max-drop", most, prompts=shared) for most in (24, 25))
    assert (failed.status, failed.json["gates"][0]["value"], passed.status) == (1, 25, 0)
    assert "On 5 prompts in common" in failed.err
    assert bench("--against", 1, "--max-drop", 0).status == 0


def test_a_gate_that_cannot_be_judged_is_refused_before_the_run(bench, tmp_path):
    summary = write_json(tmp_path / "summary.json", bench().json)
    refusals = {
        "go together": ["--against", 1],
        "no run 9": ["--against", 9, "--max-drop", 5],
        "from 0 to 100": ["--against", 1, "--max-drop", "nan"],
        "at least 1": ["--min-acceptance-length", 0.5],
        "not an exported benchmark": ["--against", summary, "--max-drop", 5],
        "none of these prompts": ["--against", 1, "--max-drop", 5],
    }
    for cause, flags in refusals.items():
        outcome = bench(*flags, prompts=["Another"])
        assert outcome.status == 2 and cause in outcome.err, outcome.err
    assert "has 4 of these prompts" in bench("--against", 1, "--max-drop", 5, prompts=QUESTIONS[:4]).err
    assert len(runs.recent_runs()) == 1


@pytest.mark.parametrize("change", ["drafts", "target"])
def test_what_an_attached_server_shows_only_by_answering_fails_the_gate_unless_it_is_meant(
    lens, bench, tmp_path, change
):
    bench()
    (run,) = lens("runs", "export", 1).json
    if change == "target":
        run["facts"]["served_model"] = "another/model"
    for record in run["records"] if change == "drafts" else ():
        record["acceptance"] = Acceptance.of_steps([1] * 3, 3, 1).model_dump()
    gate = ["--against", write_json(tmp_path / "reference.json", [run]), "--max-drop", 5]
    failed = bench(*gate)
    assert (failed.status, failed.json["gates"][0]["value"]) == (
        1,
        None,
    ) and f"--allow-difference {change}" in failed.err
    assert bench(*gate, "--allow-difference", change).status == 0
