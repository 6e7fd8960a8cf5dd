"""The processes that work for a run: whether they live, and ending those that it has left behind."""

from contextlib import suppress
from pathlib import Path

import psutil

OWNER = "DFLASH_LENS_OWNER"


def own_identity() -> list[float]:
    process = psutil.Process()
    return [process.pid, process.create_time()]


def is_alive(pid: float, started: float) -> bool:
    """The start time tells a process from a later one with the same id."""
    try:
        process = psutil.Process(int(pid))
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def run_marker_environment(scratch: Path) -> dict[str, str]:
    """Variables that mark a process and its descendants as belonging to the run with this scratch folder.

    The servers rename their processes with setproctitle, which overwrites the environment unless SPT_NOENV is set.
    """
    return {OWNER: str(scratch.resolve()), "SPT_NOENV": "1"}


def kill_run_processes(scratch: Path) -> None:
    """Kill every process that has the run's marker, even one whose parents are dead or that left its session."""
    owner = run_marker_environment(scratch)[OWNER]
    kill_all([each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(OWNER) == owner])


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
