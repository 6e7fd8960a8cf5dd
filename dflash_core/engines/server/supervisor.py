"""Run a server, and make sure that its whole process tree ends with the job.

The arguments are the server's command. The tree is ended when the server exits or when our standard input closes, which
happens however the worker dies, even by SIGKILL.

This must be started as the leader of a new session. If it is killed itself, the server gets SIGTERM, and the process
that ends the run finds the remaining ones by a marker in their environment.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial

import psutil

from dflash_core.store.processes import kill_all

GRACE_S = 8
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
SERVER_EXITED = "The server exited with status"


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def main(command: list[str]) -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # A worker that outlives the server then becomes our child, whatever its session.
    end_with_us = partial(_prctl, PR_SET_PDEATHSIG, signal.SIGTERM)
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=end_with_us)
    released = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    released.start()
    while released.is_alive() and server.poll() is None:
        released.join(0.5)
    if server.poll() is None:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(GRACE_S)
    else:
        print(f"{SERVER_EXITED} {server.returncode}.", flush=True)
    kill_all(psutil.Process().children(recursive=True))
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
