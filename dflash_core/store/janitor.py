"""Removing a job's unfinished files however it ends, even by SIGKILL.

Run as a program with a folder and a mark, this waits until its standard input closes. It imports nothing of ours.
"""

import fcntl
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ALL_CLEAR = b"."
QUIET_S, LONGEST_S = 5, 600
"""A server still writes the files of requests that were cut off, so the folder is watched until it stays clean."""


@contextmanager
def marked_for_removal(folder: Path) -> Iterator[str]:
    """Yields a random mark. Unless the block ends well, each file in `folder` with that in its name is removed."""
    mark = f"{secrets.randbelow(10**30):030}"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, folder, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as janitor:
        janitor.wait()
        yield mark
        with suppress(BrokenPipeError):
            if janitor.stdin:
                janitor.stdin.write(ALL_CLEAR)


def is_being_written(path: Path) -> bool:
    """vLLM locks a file beside the one that it is still to write."""
    try:
        with path.with_name(f"{path.name.removesuffix('.lock')}.lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _sweep(folder: Path, mark: str) -> None:
    started = last_found = time.monotonic()
    while time.monotonic() < min(last_found + QUIET_S, started + LONGEST_S):
        for path in folder.glob(f"*{mark}*"):
            last_found = time.monotonic()
            with suppress(OSError):
                if not is_being_written(path):
                    path.unlink()
        time.sleep(0.1)


# The fork takes it out of the job's process tree, which is killed when the job ends.
if __name__ == "__main__" and os.fork() == 0 and sys.stdin.buffer.read(1) != ALL_CLEAR:
    _sweep(Path(sys.argv[1]), sys.argv[2])
