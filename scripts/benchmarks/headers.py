"""What the light commands cost: `config` beside importing torch, and `inspect` on ten times the tensors.

python -m scripts.benchmarks.headers [PAIR_FOLDER]

The folder has drafter.safetensors and target/. Without one, Qwen3.6-27B's shapes are written as sparse files.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET, open_example
from scripts.dashboard import LENS
from scripts.listings import write_listing

ROUNDS = 7
EXPERT_LAYERS = 50
# Linux counts the parent's memory in a child's peak, so a small process stands between.
MEASURE = "import os, sys; _, code, use = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
REPORT = "print(use.ru_maxrss, file=sys.stderr); sys.exit(code > 0)"


def cost(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started = time.perf_counter()
    measured = [sys.executable, "-S", "-c", f"{MEASURE}; {REPORT}", *command]
    done = subprocess.run(measured, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return time.perf_counter() - started, int(done.stderr.split()[-1]) * 1024 / 1e6


def compare(commands: dict[str, list[str]], repeats: int = ROUNDS) -> None:
    """Medians, with the two taking turns."""
    rounds = [[cost(command) for command in commands.values()] for _ in range(repeats)]
    first, second = ([median(each[place][part] for each in rounds) for part in (0, 1)] for place in (0, 1))
    for name, (seconds, megabytes) in zip(commands, (first, second), strict=True):
        print(f"{name}: {seconds:.2f} s, {megabytes:.0f} MB")
    print(f"Ratios: {first[0] / second[0]:.2f} in time, {first[1] / second[1]:.2f} in memory\n")


def write_target(folder: Path, tensors: int = 0) -> str:
    """Qwen3.6-27B, with experts added until it has so many tensors."""
    example = open_example(SHAPES_TARGET)
    name = "model.language_model.layers.{}.mlp.experts.{}.up_proj.weight"
    count = max(0, tensors - len(example.tensors))
    more = (TensorInfo(name.format(i % EXPERT_LAYERS, i // EXPERT_LAYERS), "BF16", (16, 5120)) for i in range(count))
    write_listing(folder / "model.safetensors", (*example.tensors, *more))
    (folder / "config.json").write_text(json.dumps(example.config and example.config.content))
    return str(folder)


def main(scratch: Path, pair: Path | None = None) -> None:
    os.environ["DFLASH_LENS_HOME"] = str(scratch / "home")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if pair is None:
        pair = scratch
        write_listing(pair / "drafter.safetensors", open_example(SHAPES_DRAFTER).tensors)
        write_target(pair / "target")
    config = [LENS, "config", str(pair / "drafter.safetensors"), "--target", str(pair / "target")]
    compare({"config": config, "import torch": [sys.executable, "-c", "import torch"]})
    compare({f"{n:,} tensors": [LENS, "inspect", write_target(scratch / str(n), n)] for n in (200_000, 20_000)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *map(Path, sys.argv[1:]))
