"""A kind of job is one folder and one name in a list, as docs/architecture.md says."""

import json
import os
from importlib import import_module

from dflash_core import kinds
from dflash_core.jobs.launch import start_job
from dflash_core.runs.request import BaseRequest
from tests.support.jobs import ended
from tests.support.pages import rendered

KIND = """
from dflash_core.jobs.kind import JobKind, Needs, RunListing
from dflash_core.runs.records import KeyFigures
from dflash_core.store.runs import load_run

class Echo(JobKind):
    name = "echo"
    def needs(self, request): return Needs([], waits_for_devices=False)
    def check(self, request): pass
    def result(self, run_id): return load_run(run_id).facts.notes
    def listing(self, run): return RunListing("Echo", KeyFigures())
    def as_json(self, run_id, details): return {"said": self.result(run_id)}
"""
WORK = """
from dflash_core.jobs.kind import Work
from dflash_core.runs.request import BaseRequest

WORK = Work(BaseRequest, lambda request, reporter: reporter.note(request.target))
"""


def test_it_is_queued_listed_shown_and_exported(lens, tmp_path, monkeypatch):
    (folder := tmp_path / "echo_job").mkdir()
    (folder / "kind.py").write_text(KIND)
    (folder / "work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    echo = import_module("echo_job.kind").Echo()
    monkeypatch.setattr(kinds, "KINDS", [*kinds.KINDS, echo])

    assert ended(start_job(echo, BaseRequest(target="hello")).run_id).status == "finished"
    assert lens("runs", "export", 1).json == [{"said": ["hello"]}]
    assert "Echo" in lens("runs", "list").out and "hello" in lens("runs", "show", 1).out
    assert json.loads(rendered("Runs").json[0].value) == {"said": ["hello"]}
