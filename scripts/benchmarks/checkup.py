"""The checkup on a bare file: its time beside the separate commands', and its command on the `vllm` on the PATH.

python -m scripts.benchmarks.checkup FOLDER PROMPTS [--separately] [--serve]
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_TARGET
from dflash_core.settings import variable
from dflash_core.store import runs
from scripts.dashboard import LENS, free_port
from scripts.served import served_by

PROMPTS = 24


def timed(home: Path, *words: object) -> tuple[str, float]:
    command, started = [LENS, *map(str, words)], time.perf_counter()
    done = subprocess.run(command, env=os.environ | {variable("home"): str(home)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, time.perf_counter() - started


def separately_s(scratch: Path, pair: list[object], work: list[object], drafts: int) -> float:
    measured = [*pair, "--config", scratch / "measured.json"]
    commands: list[list[object]] = [
        ["check", *pair],
        ["weights", pair[0]],
        ["calibrate", *pair, *work, "-o", measured[-1]],
        ["choose", *measured, *work, "--engine", "replay", "--drafts", drafts],
        ["check", *measured, "--ask-engine"],
        ["plan", *measured, "--card", "H100"],
        ["export", *measured, "-o", scratch / "export"],
    ]
    return sum(timed(scratch / "other-home", *command)[1] for command in commands)


def served_lengths(command: list[str], home: Path, work: list[object]) -> tuple[float, float]:
    """By its counters, which include drafts accepted past an answer's end, and by the tokens that it delivered."""
    port = free_port()
    with served_by(shlex.join([*command, "--port", str(port)]), port, home / "log") as url:
        timed(home, "bench", "--engine", "vllm", "--url", url, *work)
    os.environ[variable("home")] = str(home)
    results = load_results(runs.recent_runs()[0].id)
    ((_, counts),) = results.facts.counted
    return 1 + counts.accepted / counts.steps, sum(each.new_tokens - 1 for each in results.records) / counts.steps


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompts")
    parser.add_argument("--separately", action="store_true")
    parser.add_argument("--serve", action="store_true")
    options = parser.parse_args()
    pair: list[object] = [shutil.copy(options.folder / "model.safetensors", scratch), "--target", DEMO_TARGET]
    work = ["--prompts", options.prompts, "--limit", PROMPTS]
    whole = ["checkup", *pair, *work, "--dtype", "float32", "-o", scratch / "report.html", "--json"]
    (printed, first_s), (_, second_s) = (timed(scratch / "home", *whole) for _ in range(2))
    found = json.loads(printed)
    print(f"{found['verdict']}\nIt took {first_s:.0f} s, and again {second_s / first_s:.3f} of that.", flush=True)
    if options.separately:
        print(f"That is {first_s / separately_s(scratch, pair, work, found['drafts']):.2f} of the separate commands.")
    if options.serve:
        counted, delivered = served_lengths(found["command"], scratch / "home", work)
        print(f"It reported {found['acceptance_length']:.3f}. vLLM counts {counted:.3f}, and delivers {delivered:.3f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
