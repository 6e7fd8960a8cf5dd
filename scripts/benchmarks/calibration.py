"""How long `calibrate` takes from a bare file once its trace exists, and how close it comes to the true config.

python -m scripts.benchmarks.calibration [DRAFTER_FOLDER PROMPTS]

The folder's config.json is the truth, and its target is the demo's. Without arguments it takes the demo drafter.
"""

import subprocess
import sys
import time
from pathlib import Path

from dflash_core.api import generate_config, open_pair
from dflash_core.benchmark.kind import benchmark_request
from dflash_core.benchmark.summary import summarise
from dflash_core.calibration.results import CalibrationRun
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_PROMPTS, DEMO_TARGET
from dflash_core.prompts.reading import load_prompts
from dflash_core.replay.trace import Trace
from dflash_core.store import runs
from scripts.dashboard import LENS
from scripts.reporter import MemoryReporter, run_benchmark

NEW_TOKENS = 88


def main(folder: Path = DEMO_FOLDER, prompts_file: Path = DEMO_PROMPTS) -> None:
    pair, prompts = open_pair(str(folder), DEMO_TARGET), load_prompts(prompts_file)
    truth = generate_config(pair)
    request = benchmark_request(pair, truth, engine="replay", prompts=prompts, max_new_tokens=NEW_TOKENS)
    started = time.perf_counter()
    Trace(pair.target, request, MemoryReporter()).sequences(truth["target_layer_ids"])
    print(f"The trace took {time.perf_counter() - started:.1f} s, which is next to nothing if it was there already")

    options = ["--prompts", str(prompts_file), "--max-new-tokens", str(NEW_TOKENS), "--bare"]
    started = time.perf_counter()
    subprocess.run([LENS, "calibrate", folder, "--target", DEMO_TARGET, *options], capture_output=True)
    print(f"{len(prompts)} prompts; the whole command took {time.perf_counter() - started:.1f} s")

    if found := CalibrationRun(runs.recent_runs()[0]).found:
        for result in found.results:
            true = truth[result.field] if result.slot is None else truth[result.field][result.slot]
            print(f"{result.name}: {result.value} (truly {true}), {result.certainty}; {result.evidence}")
        reporter = MemoryReporter()
        run_benchmark(request.model_copy(update={"prompts": [prompts[i] for i in found.held_out_prompts]}), reporter)
        true_length = summarise(reporter.records)[0].acceptance_length
        print(found.verdict, f"The true config has {true_length.text() if true_length else 'none'}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
