import math
import os

import pytest

from dflash_core.errors import InputError
from dflash_core.store import runs, tab_state, traces
from dflash_core.store.clearing import clear_traces
from dflash_core.store.home import data_folder
from dflash_core.store.run_record import Ending, Status
from tests.support.files import contents, make_drafter, write_trace


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setenv("DFLASH_LENS_TRACE_CAP_GB", "0.000001")
    paths = list(map(write_trace, range(3)))
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    return paths


def test_the_least_recently_used_goes_first_but_never_one_that_is_needed(recorded):
    traces.make_room(300, recorded[:1], math.inf)
    assert [path.exists() for path in recorded] == [True, False, True]


def test_a_trace_that_a_running_job_has_touched_stays(recorded):
    with pytest.raises(InputError, match="more than"):
        traces.make_room(600, [], in_use_since=1)
    assert [path.exists() for path in recorded] == [False, True, True]


def test_a_trace_past_the_cap_is_refused(recorded):
    with pytest.raises(InputError, match="more than the 1 kB that traces may take"):
        traces.make_room(300, recorded, math.inf)


def test_traces_are_cleared_unless_a_job_uses_them(recorded):
    run = runs.create_run("calibration", None, None, "{}", [traces.TRACES_RESOURCE])
    with pytest.raises(InputError, match=f"Run {run} is using"):
        clear_traces(recorded)
    runs.end_run(run, Ending(Status.FINISHED))
    assert clear_traces(recorded[:2]) == "Cleared 2 trace files of 600 B."
    assert traces.trace_files() == recorded[2:]


def test_clean_ups_take_nothing_but_what_they_made(recorded, home, lens):
    folder = recorded[0].parent
    make_drafter(home / "traces" / "mine")
    make_drafter(folder).rename(folder / f"{7:024}.safetensors")
    (folder / "borrowed.safetensors").write_text("My notes")
    for name in ("notes.txt", "0123456789abcdef"):
        (data_folder("drafts") / name).write_text("My notes")
    mine = {name: data for name, data in contents(home).items() if home / name not in recorded}
    old, _ = tab_state.keep_tab_state(b"{}"), (data_folder("drafts") / "folder").mkdir()
    for path in home.glob("*/**/*"):
        os.utime(path, (1, 1))
    tab_state.expire_tab_states()
    traces.make_room(900, [], math.inf)
    assert lens("traces", "--clear").status == 0
    assert mine.items() <= contents(home).items()
    assert tab_state.load_tab_state(old) is None and not any(path.exists() for path in recorded)
