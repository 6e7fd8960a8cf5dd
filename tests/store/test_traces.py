import os

import pytest

from dflash_core.errors import InputError
from dflash_core.store import runs, traces


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_TRACE_CAP_GB", "0.000001")
    paths = [traces.trace_folder("t") / f"{age}.safetensors" for age in range(3)]
    for age, path in enumerate(paths):
        path.write_bytes(bytes(300))
        os.utime(path, (age, age))
    return paths


def test_the_least_recently_used_goes_first_but_never_one_that_is_needed(recorded):
    traces.make_room(300, needed=recorded[:1])
    assert [path.exists() for path in recorded] == [True, False, True]


def test_a_trace_past_the_cap_is_refused(recorded):
    with pytest.raises(InputError, match="more than the 1 kB that traces may take"):
        traces.make_room(300, needed=recorded)


def test_traces_are_cleared_unless_a_job_uses_them(recorded):
    run = runs.create_run("calibration", None, None, "{}", [traces.TRACES_RESOURCE])
    with pytest.raises(InputError, match=f"Run {run} is using"):
        traces.clear_traces(recorded)
    runs.end_run(run, runs.Ending(runs.Status.FINISHED))
    assert traces.clear_traces(recorded[:2]) == "Cleared 2 trace files of 600 B."
    assert traces.trace_files() == recorded[2:]
