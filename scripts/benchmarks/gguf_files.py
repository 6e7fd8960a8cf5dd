"""What GGUF files of Qwen3.6-27B's sizes cost: listing the target beside importing torch, and exporting the drafter.

python -m scripts.benchmarks.gguf_files

The exports need 11 GB of disk space for a moment.
"""

import os
import sys
import tempfile
from pathlib import Path

from dflash_core.pair.examples import SHAPES_DRAFTER, open_example
from scripts.benchmarks.headers import compare, cost
from scripts.dashboard import LENS
from scripts.listings import write_listing
from scripts.sparse_gguf import write_27b


def main(scratch: Path) -> None:
    os.environ["DFLASH_LENS_HOME"] = str(scratch / "home")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    target, drafter = write_27b(scratch / "target.gguf"), scratch / "drafter" / "model.safetensors"
    compare({"inspect": [LENS, "inspect", str(target)], "import torch": [sys.executable, "-c", "import torch"]})
    write_listing(drafter, open_example(SHAPES_DRAFTER).tensors)
    exports = {
        "to BF16": (drafter, "bf16", "gguf"),
        "to Q8_0": (drafter, "q8_0", "gguf", "--gguf-type", "Q8_0"),
        "Q8_0 back to safetensors": (scratch / "q8_0", "back", "dflash"),
    }
    for name, (source, folder, *layout) in exports.items():
        command = [LENS, "export", source, "--target", target, "-o", scratch / folder, "--format", *layout]
        seconds, megabytes = cost(list(map(str, command)))
        print(f"Export {name}: {seconds:.0f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
