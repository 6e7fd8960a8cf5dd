"""What another user of the machine can read and reach: nothing."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from dflash_core.errors import InputError
from dflash_core.store import runs
from dflash_core.store.home import data_folder
from dflash_core.store.run_record import RECORD
from scripts.dashboard import LENS, eventually, free_port
from tests.support.files import mode_of
from tests.support.jobs import after

pytestmark = pytest.mark.usefixtures("cold_workers")
PROMPT, OPERATORS_KEY = "The merger closes on Friday", "sk-operators-own-key"


def as_nobody(script):
    return subprocess.run(["bash", "-c", script], user="nobody", group=65534, extra_groups=[], cwd="/", env={},
                          capture_output=True).stdout.decode(errors="replace")  # fmt: skip


def status_for_nobody(port, path):
    request = rf"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"
    return as_nobody(f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; head -1 <&3").split()[1]


@pytest.fixture
def public(monkeypatch):
    """A folder that every user may enter, unlike pytest's own. The data folder in it is as an old release left it."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "home").mkdir()
        (folder / "home" / "earlier.txt").write_text(PROMPT)
        monkeypatch.setenv("DFLASH_LENS_HOME", str(folder / "home"))
        yield folder


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a program as another user")
def test_nothing_can_be_read_or_reached(public, drafter, target, tmp_path, starts, monkeypatch):
    assert PROMPT in as_nobody(f"/bin/cat {public}/home/earlier.txt")
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" >{public}/opened\n')
    browser.chmod(0o700)
    (prompts := tmp_path / "prompts.txt").write_text(f"{PROMPT}\n" * 200)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setenv("DFLASH_LENS_VLLM_FLAGS", f"--api-key {OPERATORS_KEY} --own 1")
    monkeypatch.setenv("STUB_DELAY_S", "0.2")
    commands = (
        [LENS, "serve", "--open", "--port", str(port := free_port())],
        [LENS, "bench", drafter, "--target", target, "--engine", "vllm", "--prompts", prompts],
    )
    with (public / "log").open("w") as log:
        ours = [subprocess.Popen(command, stdout=log, stderr=log) for command in commands]
    try:
        eventually(lambda: (public / "opened").exists() and starts() and runs.entries(1, RECORD))
        (start,), token = starts(), (public / "home" / "token").read_text().strip()
        family = [each.pid for own in map(psutil.Process, (p.pid for p in ours)) for each in (own, *own.children(True))]
        files = " ".join(f"/proc/{pid}/{name}" for pid in family for name in ("cmdline", "environ"))
        seen = as_nobody(f"/bin/cat {files}; /bin/grep -r '' {public}; /bin/ls {public}/home")
        assert "--own" in seen and "DFlash Lens is at" in seen and "file://" in seen
        assert not [
            secret for secret in (PROMPT, OPERATORS_KEY, token, start["key"], "store.sqlite3") if secret in seen
        ]
        assert {status_for_nobody(port, path) for path in ("/", "/runs", "/api/plotly.js")} == {"401"}
        assert status_for_nobody(after("--port", start["arguments"]), "/v1/models") == "401"
        assert token in Path(urlsplit((public / "opened").read_text().strip()).path).read_text()
    finally:
        for process in ours:
            process.kill()
            process.wait()
        eventually(lambda: not runs.active_runs())


def test_a_linked_part_of_the_data_folder_is_closed_too_but_a_folder_of_all_users_is_refused(public, monkeypatch):
    (disk := public / "disk").mkdir()
    (public / "home" / "uploads").symlink_to(disk)
    data_folder("uploads")
    assert (mode_of(public / "home"), mode_of(disk), mode_of(public)) == (0o700, 0o700, 0o755)
    disk.chmod(0o1777)
    monkeypatch.setenv("DFLASH_LENS_HOME", str(disk))
    with pytest.raises(InputError, match="which all users share"):
        data_folder()
    assert mode_of(disk) == 0o777


@pytest.mark.parametrize("value", [None, "1"])
def test_transformers_can_fetch_a_kernel_only_if_the_operator_asks(value):
    program = """from dflash_core.hub_kernels import forbid_hub_kernels_unless_allowed
forbid_hub_kernels_unless_allowed()
from transformers.integrations import hub_kernels
hub_kernels.get_kernel_hub = lambda *_, **__: print("fetched")
hub_kernels.get_kernel("kernels-community/fp8-fbgemm")"""
    environment = {name: text for name, text in os.environ.items() if name != "USE_HUB_KERNELS"}
    environment |= {"HF_HUB_OFFLINE": "1"} | ({"USE_HUB_KERNELS": value} if value else {})
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert re.search("fetched" if value else "ImportError: `kernels`", done.stdout + done.stderr), done.stderr
