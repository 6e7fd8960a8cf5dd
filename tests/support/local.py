"""Servers and processes that a test sets up for itself, on loopback."""

import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from scripts.dashboard import LENS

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
