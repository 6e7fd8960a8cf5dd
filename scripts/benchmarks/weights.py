"""What reading every value costs: beside hashing the same file, and on ten times the tensors.

    python -m scripts.benchmarks.weights

The large file has the shapes of Qwen3.6-27B's drafter, filled with the demo drafter's trained values over and over.
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.values import stored_pieces
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_FOLDER, SHAPES_DRAFTER, open_example
from dflash_core.pair.pair import open_model
from scripts.benchmarks.headers import compare
from scripts.listings import write_listing

ROUNDS = 3
# Both import what a worker does, so that they start alike.
START = "import sys, hashlib, dflash_core.jobs.worker\n"
HASH = START + "hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"
READ = START + (
    "from dflash_core.pair.pair import open_model; from dflash_core.weights.report import read_values\n"
    "read_values(open_model(sys.argv[1]), lambda *_: None).model_dump_json()"
)


def write_filled(path: Path, tensors: Sequence[TensorInfo]) -> str:
    demo = open_model(DEMO_DRAFTER)
    values = b"".join(piece for tensor in demo.tensors for piece in stored_pieces(demo, DEMO_FOLDER, tensor))
    start = write_listing(path, tensors)
    with path.open("r+b") as file:
        file.seek(start)
        while left := path.stat().st_size - file.tell():
            file.write(values[:left])
    return str(path)


def main(scratch: Path) -> None:
    os.environ["DFLASH_LENS_HOME"] = str(scratch / "home")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    large = write_filled(scratch / "large.safetensors", open_example(SHAPES_DRAFTER).tensors)
    os.sync()
    compare({"statistics": [sys.executable, "-c", READ, large], "SHA-256": [sys.executable, "-c", HASH, large]}, ROUNDS)
    files = {
        count: write_filled(
            scratch / f"{count}.safetensors", [TensorInfo(f"layers.{i}.w", "BF16", (64, 61)) for i in range(count)]
        )
        for count in (20_000, 2_000)
    }
    compare({f"{count:,} tensors": [sys.executable, "-c", READ, path] for count, path in files.items()}, ROUNDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
