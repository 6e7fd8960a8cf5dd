"""Servers and processes that a test sets up for itself, on loopback."""

import os
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

import httpx2

from dflash_core.engines.vllm import Vllm
from scripts.dashboard import LENS, eventually

UNCOMPILED = {"TORCHDYNAMO_DISABLE": "1", "VLLM_USE_AOT_COMPILE": "0"}
"""The CPU build would spend minutes compiling. These stand in the environment, so that the command stays as printed."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(handler, port=0):
    with Server(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def run_lens(*arguments, **environment):
    """The installed command, in a process of its own."""
    command = [LENS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)


class ServerExitedError(Exception):
    """Before it was healthy. The message is its log."""


@contextmanager
def served_by(line, port, log, **environment):
    """Gives a shell a line that starts a server, and yields the URL once that answers."""
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | Vllm.environment | {"HF_HUB_OFFLINE": "1"} | environment

    def is_healthy():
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
