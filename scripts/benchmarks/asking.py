"""`check --ask-engine` on the Qwen3.6-27B pair, beside importing vLLM. The argument is vLLM's interpreter."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from statistics import median

from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from scripts.dashboard import LENS

ROUNDS = 3
CHECK = [str(LENS), "check", SHAPES_DRAFTER, "--target", SHAPES_TARGET, "--engine", "vllm"]


def seconds(command: list[str], environment: dict[str, str], expected: str = "") -> float:
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if expected not in done.stdout or (done.returncode and not expected):
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - started


def one_round(python: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        ours = {"DFLASH_LENS_HOME": home, "DFLASH_LENS_VLLM_PYTHON": python}
        return {
            "from vllm import LLM": seconds([*shlex.split(python), "-c", "from vllm import LLM"], {}),
            "import vllm, which defers most of it": seconds([*shlex.split(python), "-c", "import vllm"], {}),
            "asking": seconds([*CHECK, "--ask-engine"], ours, "by its own loader"),
            "asking again": seconds([*CHECK, "--ask-engine"], ours, "by its own loader"),
            "check alone": seconds(CHECK, ours),
        }


def main(python: str) -> None:
    rounds = [one_round(python) for _ in range(ROUNDS)]
    times = {name: median(each[name] for each in rounds) for name in rounds[0]}
    for name, time_s in times.items():
        print(f"{name}: {time_s:.2f} s, {time_s / times['from vllm import LLM']:.2f} of the first")


if __name__ == "__main__":
    main(sys.argv[1])
