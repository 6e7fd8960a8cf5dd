"""The command, the API and the files for Prometheus."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from dflash_core import api
from dflash_core.monitoring.alerts import Measured, Reference
from dflash_core.monitoring.kind import MONITOR, monitor_request, resume_monitors
from dflash_core.monitoring.prometheus import dashboard_text, rules_text
from dflash_core.store import runs
from dflash_core.store.run_record import Ending, Status
from scripts.dashboard import free_port
from tests.support.engine import running
from tests.support.files import contents
from tests.support.jobs import attached, measured
from tests.support.traffic import busy_server

QUICKLY = ["--interval", 0.1, "--duration", 1.5]


def test_it_reads_only_counters_pools_them_and_names_what_is_missing(lens, home, monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_API_KEY", "sk-secret")
    away = f"http://127.0.0.1:{free_port()}"
    with busy_server(key="sk-secret") as first, busy_server(kind="sglang") as second:
        outcome = lens("monitor", "--url", f"{first.url}/metrics", second.url, "--url", away, *QUICKLY, "--json")
    found = outcome.json
    assert (outcome.status, found["acceptance_length"], found["acceptance_rate"], found["alerts"]) == (0, 3, 0.5, [])
    assert (
        found["by_position"] == pytest.approx([1, 2 / 3, 1 / 3, 0])
        and found["replicas"][second.url]["acceptance_rate"] is None
    )
    assert [found["addresses"][url]["state"] for url in (first.url, away)] == ["speculating", "away"]
    assert "SGLang has no counter" in " ".join(found["remarks"]) and "Nothing answers" in outcome.err
    assert set(first.paths) == {"/metrics"} and not first.bodies and runs.load_run(1).holds == []
    assert b"sk-secret" not in b"".join(contents(home).values()) and "3.00" in lens("runs", "show", 1).out


def test_a_fall_is_an_alert_in_the_json_and_the_exit_status(lens):
    with busy_server(falls_after=12) as stub:
        outcome = lens("monitor", "--url", stub.url, "--interval", 0.1, "--duration", 4, "--json")
    (alert,) = outcome.json["alerts"]
    assert (outcome.status, alert["kind"]) == (1, "own level") and alert["message"] in outcome.err


def test_the_api_alerts_below_a_stored_run():
    with running() as stub:
        stored = measured(attached(stub))
    with busy_server(falls_after=0) as stub:
        found = api.monitor([stub.url], duration_s=3, interval_s=0.1, against=stored.run.id)
    assert found.acceptance_length == pytest.approx(4 / 3) and "3.00 that run 1 measured" in found.alerts[0].message


def test_bad_input_and_servers_that_give_nothing_are_named(lens, monkeypatch):
    assert ["--url" in lens("monitor").err, "at least 0.1" in lens("monitor", "--url", "a:1", "--interval", 0).err] == [
        True
    ] * 2
    with running() as stub:
        outcome = lens("monitor", "--url", f"{stub.url}/elsewhere", "--duration", 0.1, "--json")
        assert (outcome.status, outcome.json["acceptance_length"]) == (1, None) and "--enable-metrics" in outcome.err
        request = monitor_request([stub.url], None, is_dashboards=True)
        run_id = runs.create_run(MONITOR.name, None, None, request.model_dump_json(), [])
        runs.end_run(run_id, Ending(Status.INTERRUPTED))
        monkeypatch.setenv("DFLASH_LENS_SHARED", "true")
        assert "not among the servers" in lens("monitor", "--url", stub.url).err and resume_monitors() == []


def series(prefix, instance, accepted, running=1):
    """Four hours, by the minute. `accepted` is for each of 100 steps of 7 drafts, before and after three hours."""
    counters = {"drafts": (100, 100), "draft_tokens": (700, 700), "accepted_tokens": accepted}
    gauge = {"vllm": "num_requests_running", "llamacpp": "requests_processing"}[prefix]
    values = {f"spec_decode_num_{name}_total": f"0+{a}x180 {180 * a + b}+{b}x59" for name, (a, b) in counters.items()}
    return [
        {"series": f'{prefix}:{name}{{job="j",instance="{instance}"}}', "values": own}
        for name, own in (values | {gauge: f"{running}x240"}).items()
    ]


def test_the_rules_pass_the_real_promtool_and_fire(lens, tmp_path):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no promtool on the PATH")
    assert lens("monitor", "--write-rules", tmp_path).status == 0
    settings = [
        Measured(drafts=7, concurrency=n, acceptance_length=3, margin=0.1, break_even=even)
        for n, even in ((1, 1.4), (16, 3.2))
    ]
    (tmp_path / "against.yml").write_text(rules_text(Reference(run=4, settings=settings)))
    queries = [each["expr"] for panel in json.loads(dashboard_text())["panels"] for each in panel["targets"]]
    inputs = [
        *series("vllm", "steady", (200, 200)),
        *series("vllm", "falls", (200, 140)),
        *series("llamacpp", "loaded", (200, 200), 16),
    ]
    inputs += [
        {"series": f'sglang:{name}_total{{job="j",instance="sglang"}}', "values": values}
        for name, values in {
            "spec_verify_calls": "0+100x240",
            "num_requests": "0+5x240",
            "generation_tokens": "0+305x180 55145+245x59",
        }.items()
    ]

    def firing(minute, *expected):
        samples = [
            {"labels": f'{{alertname="{name}",instance="{instance}"}}', "value": 1} for name, instance in expected
        ]
        return {
            "expr": 'sum by (alertname, instance) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": samples,
        }

    always = ("SpeculationCostsMore", "loaded")
    fallen = [
        (name, instance)
        for name in ("DrafterAcceptanceFell", "DrafterBelowStoredRun")
        for instance in ("falls", "sglang")
    ]
    pooled = {"expr": f"round({queries[1]}, 0.5)", "eval_time": "100m", "exp_samples": [{"labels": "{}", "value": 3}]}
    test = {
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": [firing(180, always), firing(190, always, *fallen), pooled],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": ["against.yml"], "tests": [test]}))
    panels = [{"record": f"panel:{place}", "expr": query} for place, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": panels}]}))
    for words in (
        ["check", "rules", "dflash-lens.rules.yml", "against.yml", "panels.yml"],
        ["test", "rules", "test.yml"],
    ):
        done = subprocess.run(["promtool", *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
