"""Recording a trace of 64 prompts, beside another checkout's and beside vLLM's, in float32.

    python -m scripts.benchmarks.recording [--checkout FOLDER] [--vllm] [--prompts FILE]

Each side runs `bench --engine replay` in an empty data folder, twice and in turns. The time is that from the trace's
first file, which is written once the target has loaded, to its last. `--vllm` starts the `vllm` on the PATH.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safetensors import safe_open

from dflash_core.engines.registry import VLLM
from dflash_core.engines.server.launcher import answers
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.replay.extraction import command_to_attach
from dflash_core.replay.folder import EMBEDDING_AND_HEAD_FILE
from dflash_core.target.target import read_target
from scripts.dashboard import eventually, free_port
from scripts.demo_prompts import split

PROMPTS, NEW_TOKENS, ROUNDS = 64, 88, 2
BENCH = "from dflash_lens.app.cli import main; main()"


def recorded(flags: list[str], checkout: Path) -> tuple[float, set[tuple[int, ...]]]:
    """The seconds, and each sequence's tokens."""
    with tempfile.TemporaryDirectory() as folder:
        (package := Path(folder, "packages", "dflash_lens")).mkdir(parents=True)
        (package / "app").symlink_to(checkout / "app")
        environment = {"DFLASH_LENS_HOME": f"{folder}/home", "PYTHONPATH": f"{checkout}{os.pathsep}{package.parent}"}
        command = [sys.executable, "-P", "-c", BENCH, "bench", DEMO_DRAFTER, "--target", DEMO_TARGET, *flags]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        files = list(Path(folder, "home", "traces").glob("*/*"))
        times, sequences = [path.stat().st_mtime for path in files], set()
        for path in (path for path in files if path.name != EMBEDDING_AND_HEAD_FILE):
            with safe_open(path, "numpy") as file:
                sequences.add(tuple(file.get_tensor("tokens").tolist()))
        return max(times) - min(times), sequences


@contextmanager
def extracting(folder: str) -> Iterator[list[str]]:
    """Yields the flags that attach to a vLLM which writes every layer."""
    target, port = read_target(open_model(DEMO_TARGET)), free_port()
    command = command_to_attach(target, range(target.num_hidden_layers), folder, "float32", port=port)
    with subprocess.Popen(command, env=os.environ | dict(VLLM.environment), stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: answers(f"http://127.0.0.1:{port}/health"), patience_s=600)
            yield ["--trace-url", f"127.0.0.1:{port}", "--trace-folder", folder]
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--vllm", action="store_true")
    parser.add_argument("--prompts", type=Path)
    given, here = parser.parse_args(), Path(__file__).parents[2]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        training = split()[0]
        (prompts := Path(folder, "prompts.txt")).write_text("\n".join(training[:: len(training) // PROMPTS]))
        work = [
            "--engine",
            "replay",
            "--dtype",
            "float32",
            "--max-new-tokens",
            str(NEW_TOKENS),
            "--limit",
            str(PROMPTS),
        ]
        work += ["--prompts", str(given.prompts or prompts)]
        sides = {"Built-in": (work, here)} | (
            {"The other checkout": (work, given.checkout.absolute())} if given.checkout else {}
        )
        if given.vllm:
            sides["vLLM"] = (work + stack.enter_context(extracting(folder)), here)
        for _ in range(ROUNDS):
            found = {name: recorded(*side) for name, side in sides.items()}
            own_s, own = found["Built-in"]
            for name, (seconds, sequences) in found.items():
                same = f"{len(sequences & own)} of {len(own)} sequences are the same"
                print(f"{name}: {seconds:.1f} s, {seconds / own_s:.2f} times the built-in source's; {same}", flush=True)


if __name__ == "__main__":
    main()
