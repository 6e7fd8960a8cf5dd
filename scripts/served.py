"""A real engine's server, started from a command as we print it, for tests and benchmarks."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from dflash_core.engines.vllm import Vllm
from scripts.dashboard import eventually


class ServerExitedError(Exception):
    """Before it was healthy. The message is its log."""


@contextmanager
def served_by(line: str, port: int, log: Path, **environment: str) -> Iterator[str]:
    """Gives a shell a line that starts a server, and yields the URL once that answers."""
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | Vllm.environment | {"HF_HUB_OFFLINE": "1"} | environment

    def is_healthy() -> bool:
        if server.poll() is not None:
            raise ServerExitedError(log.read_text(errors="replace"))
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).is_success
        return False

    with (
        log.open("w") as out,
        subprocess.Popen(line, shell=True, env=environment, stdout=out, stderr=out, start_new_session=True) as server,
    ):
        try:
            eventually(is_healthy, patience_s=600)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
