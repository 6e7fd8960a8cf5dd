"""A server of our own, on loopback, for as long as a `with` block lasts. Its output goes to the run's log."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import httpx2

from dflash_core.engines.server.supervisor import SERVER_EXITED
from dflash_core.errors import RunError
from dflash_core.runs.reporter import Reporter
from dflash_core.store.processes import kill_run_processes, run_marker_environment

START_TIMEOUT_S = 3600
REMEMBERED_LINES = 400
FINAL_LOG_WAIT_S = 2

MEMORY_FAILURE = (
    r"out of memory|MemoryError|can't allocate memory|CUBLAS_STATUS_ALLOC_FAILED|"  # torch, CUDA and Python
    r"No available memory|less than desired .* memory|larger than the available KV cache|"  # vLLM
    r"exceeds available Mamba cache|Not enough (GPU )?memory|leave no GPU memory|state cache is too small|"  # SGLang
    r"failed to allocate .*buffer|unable to allocate .*buffer"  # and llama.cpp
)
OUT_OF_MEMORY = (
    "it ran out of memory. Lower the requests at once, the draft length or the context length, or use more GPUs; "
    "`dflash-lens plan` says what fits"
)
TOO_OLD = "it does not know a flag, method or model, so its version is probably too old"
# The first that matches the log names a failed start.
CAUSES = {
    MEMORY_FAILURE: OUT_OF_MEMORY,
    r"unrecognized arguments|invalid choice|Input should be .*ngram|DFlash\w*'?\]? (are|is) not supported|"
    r"Unknown speculative algorithm|invalid argument: -|unknown speculative type|unknown model architecture": TOO_OLD,
    r"No module named|command not found|No such file or directory": "its installation is incomplete",
    r"ValidationError|validation error|ValueError|AssertionError|NotImplementedError": "it refused the config",
    r"error loading model|GGML_ASSERT": "it refused a model",
}


class StartError(RunError):
    """The server exited before it was ready."""


@contextmanager
def launched(command: list[str], environment: dict[str, str], name: str, reporter: Reporter, key: str) -> Iterator[str]:
    """Yields the URL of the healthy server. `key` is kept out of the log, since some servers print their settings."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, url = [*command, "--host", "127.0.0.1", "--port", str(port)], f"http://127.0.0.1:{port}"
    print(f"$ {shlex.join(command)}", flush=True)
    lines: deque[str] = deque(maxlen=REMEMBERED_LINES)
    ours = {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "PATH": _path_for(command)}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "dflash_core.engines.server.supervisor", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | environment | ours | run_marker_environment(reporter.scratch),
        start_new_session=True,
        text=True,
        errors="replace",
    ) as supervisor:
        copier = threading.Thread(target=_copy_to_log, args=(supervisor.stdout, lines, key), daemon=True)
        cleaner = threading.Thread(target=_kill_leftovers_after, args=(supervisor, reporter.scratch), daemon=True)
        copier.start()
        cleaner.start()

        def require_supervisor() -> None:
            """Raise if the supervisor was killed. When it ends by itself, it first logs that the server exited."""
            if (supervisor.poll() or 0) < 0 and not any(SERVER_EXITED in line for line in list(lines)):
                raise RunError(f"The process that supervises {name} was killed, so the server was ended too.")

        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not answers(f"{url}/health"):
                if supervisor.poll() is not None:
                    copier.join(5)
                    require_supervisor()
                    raise StartError(f"{name} did not start: {cause_in(list(lines))}")
                if time.monotonic() > deadline:
                    raise StartError(f"{name} was not ready after {START_TIMEOUT_S // 60} minutes. See the log.")
                reporter.stage(*_loading_progress(name, list(lines)))
                time.sleep(0.5)
            try:
                yield url
            except RunError as error:
                copier.join(FINAL_LOG_WAIT_S)
                require_supervisor()
                if (cause := cause_in(list(lines))).startswith(OUT_OF_MEMORY):
                    raise RunError(f"{name} failed during the run: {cause}") from error
                raise
        finally:
            if supervisor.stdin:
                supervisor.stdin.close()
            cleaner.join()
            copier.join(5)


def _kill_leftovers_after(supervisor: "subprocess.Popen[str]", scratch: Path) -> None:
    supervisor.wait()
    kill_run_processes(scratch)


def _path_for(command: list[str]) -> str:
    """The server's PATH. Both servers call tools such as ninja by bare name, so their own `bin` must come first.

    In `env A=B PROGRAM`, the program counts. A link to a script, as pipx makes, is followed to its environment. A link
    to an interpreter is not followed, because that link is what defines a virtual environment.
    """
    name = next((word for word in command if Path(word).name != "env" and "=" not in word), command[0])
    inherited = os.environ.get("PATH", os.defpath)
    if not (found := shutil.which(name)):
        return inherited
    program = Path(found).absolute() if Path(found).name.startswith("python") else Path(found).resolve()
    return f"{program.parent}{os.pathsep}{inherited}"


def _copy_to_log(output: IO[str], lines: deque[str], key: str) -> None:
    for line in output:
        if text := re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", line).replace(key, "[API key]").rstrip():
            lines.append(text)
            with suppress(OSError):  # On a full disk the pipe must still be drained, or the server would block.
                print(text, flush=True)


def answers(url: str) -> bool:
    """True if the URL answers a request that has no key."""
    with suppress(httpx2.HTTPError):
        return httpx2.get(url, timeout=10, trust_env=False, verify=False).status_code == 200
    return False


def _loading_progress(name: str, lines: list[str]) -> tuple[str, float | None]:
    """Both servers draw progress bars for loading shards and for capturing graphs."""
    bar = re.search(r"([A-Za-z][A-Za-z ]{5,50})(?:\(.*\))?: +(\d{1,3})%", lines[-1]) if lines else None
    return (f"Starting {name}: {bar[1].strip()}", min(1.0, int(bar[2]) / 100)) if bar else (f"Starting {name}", None)


def cause_in(lines: list[str]) -> str:
    for pattern, cause in CAUSES.items():
        for place, line in enumerate(lines):
            is_a_source_line = re.search(r"\b(raise|except|class) \w*Error", line)
            if re.search(pattern, line) and not is_a_source_line and not re.search(r"\b(INFO|WARNING)\b", line):
                quoted = lines[place : place + (2 if "validation error" in line else 1)]
                return f"{cause}. Its log says: {' '.join(map(_message, quoted))[:500]}"
    errors = [line for line in lines if re.search(r"\w+(Error|Exception): ", line)]
    return f"its log ends with: {' '.join(map(_message, errors[:1] + lines[-1:]))[:500]}"


def _message(line: str) -> str:
    """A log line without the process, level and time that vLLM puts in front."""
    return re.sub(r"^(\(\w+ pid=\d+\) )?(ERROR [\d: -]+ \[\S+\] )?", "", line).strip()
