"""The built-in engine beside llama.cpp: the same pair and prompts, in float32 on all cores, taking turns.

python -m scripts.benchmarks.llamacpp [--prompts N] [--rounds N]

Each is measured by a whole `bench` command, with its own baseline. Last, llama.cpp runs the drafter in Q8_0.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.checkpoint.files import no_progress
from dflash_core.export.layouts import Format
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_PROMPTS, DEMO_TARGET
from scripts.dashboard import LENS
from scripts.gguf_targets import write_target

FIGURES = ("tokens_per_s", "baseline_tokens_per_s", "acceptance_length")


def bench(drafter: object, target: object, engine: str, prompts: int) -> dict[str, Any]:
    work = ["--prompts", DEMO_PROMPTS, "--limit", prompts, "--max-new-tokens", 88, "--dtype", "float32", "--json"]
    command = [LENS, "bench", drafter, "--target", target, "--engine", engine, *work]
    return dict(json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout))


def report(name: str, runs: list[dict[str, Any]]) -> None:
    figures = ", ".join(f"{figure} {median(run[figure] for run in runs):.3f}" for figure in FIGURES)
    print(f"{name}: {figures}; output equal to its baseline's: {all(run['identical_outputs'] for run in runs)}")


def main(scratch: Path, prompts: int, rounds: int) -> None:
    os.environ["DFLASH_LENS_HOME"] = str(scratch / "home")
    os.environ.setdefault("DFLASH_LENS_LLAMACPP_COMMAND", shlex.join([sys.executable, "-m", "scripts.llama_server"]))
    pair = open_pair(DEMO_DRAFTER, DEMO_TARGET)
    target = write_target(pair.target.checkpoint.fetch(no_progress), scratch / "target.gguf")
    turns = [
        (bench(DEMO_DRAFTER, DEMO_TARGET, "torch", prompts), bench(DEMO_DRAFTER, target, "llamacpp", prompts))
        for _ in range(rounds)
    ]
    report("Built-in", [ours for ours, _ in turns])
    report("llama.cpp", [theirs for _, theirs in turns])
    ratios = (f"{ours['tokens_per_s'] / theirs['tokens_per_s']:.2f}" for ours, theirs in turns)
    print(f"Built-in over llama.cpp in tokens/s, by round: {', '.join(ratios)}")
    quantised = export_drafter(pair, generate_config(pair), scratch / "q8.gguf", format=Format.GGUF, gguf_type="Q8_0")
    report("llama.cpp, drafter in Q8_0", [bench(quantised, target, "llamacpp", prompts)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), arguments.prompts, arguments.rounds)
