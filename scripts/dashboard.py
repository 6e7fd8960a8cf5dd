"""A real dashboard process, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlencode

import httpx2

LENS = str(Path(sys.executable).with_name("dflash-lens"))
Value = TypeVar("Value")


def eventually(condition: Callable[[], Value], patience_s: float = 180) -> Value:
    """The condition's first true value."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("It never happened.")
        time.sleep(0.05)
    return value


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Dashboard:
    def __init__(self, *flags: str, command: Sequence[str] = (LENS, "serve"), base_path: str = "", **environment: str):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{base_path}"
        self.command = [*command, "--port", str(self.port), "--base-path", base_path, *flags]
        self.environment = os.environ | environment

    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.folder.cleanup()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, cwd=self.folder.name
            )
        eventually(self._is_up)
        self.token = (
            self.environment.get("DFLASH_LENS_TOKEN") or self.log.read_text().rpartition("?token=")[2].split()[0]
        )

    def _is_up(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(self.log.read_text())
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/_stcore/health", trust_env=False).is_success
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def link(self, page: str = "", **query: object) -> str:
        return f"{self.url}/{page}?{urlencode({'token': self.token} | query)}"
