"""A training state of 10 GB, most of it an optimiser's, around the demo's drafter: listing it, and scoring it.

The argument is a folder with room for it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from scripts.benchmarks.headers import cost
from scripts.dashboard import LENS

OPTIMISER_BYTES = 10_000_000_000
# Linux adds what a child has read to its parent's count.
BYTES_READ = """
import subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(open("/proc/self/io").readline().split()[1])
"""


def write_state(folder: Path, optimiser_bytes: int) -> Path:
    folder.mkdir()
    shutil.copy(DEMO_FOLDER / "config.json", folder)
    moments = torch.from_file(str(folder / "moments"), shared=True, size=optimiser_bytes, dtype=torch.uint8)
    state = {"draft_state_dict": load_file(DEMO_FOLDER / "model.safetensors"), "optimizer": {"moments": moments}}
    torch.save(state, folder / "training_state.pt")
    (folder / "moments").unlink()
    return folder


def main(room: str) -> None:
    with tempfile.TemporaryDirectory(dir=room) as name:
        os.environ["DFLASH_LENS_HOME"] = f"{name}/home"
        work = ["--target", DEMO_TARGET, "--prompts", str(DEMO_PROMPTS), "--max-new-tokens", "16", "--limit", "6"]
        subprocess.run(
            [LENS, "track", DEMO_FOLDER, *work, "--drafts", "1"], check=True, capture_output=True
        )  # The trace.
        for optimiser_bytes in (1, OPTIMISER_BYTES):
            state = write_state(Path(name, f"step-{optimiser_bytes}"), optimiser_bytes)
            seconds, megabytes = cost([str(LENS), "inspect", str(state)])
            drafts = ["--drafts", "2" if optimiser_bytes == 1 else "3"]  # Or the first score would be reused.
            scoring = [sys.executable, "-c", BYTES_READ, str(LENS), "track", str(state), *work, *drafts]
            read, size = int(subprocess.check_output(scoring)), (state / "training_state.pt").stat().st_size
            print(f"{size / 1e6:,.0f} MB: listed in {seconds:.1f} s and {megabytes:.0f} MB")
            print(f"    Scoring it read {read / 1e6:.0f} MB, with the programs and the trace")


if __name__ == "__main__":
    main(sys.argv[1])
