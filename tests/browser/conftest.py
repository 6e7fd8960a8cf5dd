"""One dashboard serves all of a process's browser tests. Its data folder is emptied for each."""

import os
import shutil
from contextlib import ExitStack
from functools import cache

import psutil
import pytest

from scripts.dashboard import Dashboard


@pytest.fixture(scope="session")
def dashboards_home(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard") / "home"


@pytest.fixture(autouse=True)
def home(home, dashboards_home):
    dashboards_home.mkdir(exist_ok=True)
    for path in dashboards_home.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != "token":
            path.unlink()
    os.environ["DFLASH_LENS_HOME"] = str(dashboards_home)
    return dashboards_home


@pytest.fixture(scope="session")
def servers():
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(Dashboard()))


@pytest.fixture
def dashboard(window, servers):
    shared = servers()
    if shared.process.poll() is not None:
        shared.start()
    shared.log.write_text("")
    yield shared
    for page in window.pages:
        page.close()
    if workers := psutil.Process(
        shared.process.pid
    ).children():  # They would go on writing into the next test's folder.
        shared.kill()
        psutil.wait_procs(workers, timeout=10)
    if "Traceback" in (log := shared.log.read_text()):  # An assert would spend minutes on a diff of a long log.
        pytest.fail(log[-6000:])
