"""`python -m dflash_core.engines.leash COMMAND...` runs a server, and ends its whole process tree when either the
server exits or our standard input closes. The latter happens however the worker dies, SIGKILL included.

It must be started as the leader of a new session.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

GRACE_S = 8
PR_SET_CHILD_SUBREAPER = 36


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def main(command: list[str]) -> None:
    if sys.platform == "linux":  # A worker that outlives the server then becomes our child, whatever its session.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    released = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    released.start()
    while released.is_alive() and server.poll() is None:
        released.join(0.5)
    if server.poll() is None:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(GRACE_S)
    else:
        print(f"The server exited with status {server.returncode}.", flush=True)
    kill_all(psutil.Process().children(recursive=True))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
