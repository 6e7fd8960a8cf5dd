"""Run as a program with a folder: real jobs on tiny targets in bfloat16, on one and two pretend devices.

Prints, for each case, "ok" or what went wrong.
"""

import json
import sys
import traceback
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from tests.support import pretend

pretend.install()

from dflash_core.api import generate_config  # noqa: E402
from dflash_core.calibration import calibrate as calibration  # noqa: E402
from dflash_core.calibration.elimination import eliminate_candidates  # noqa: E402
from dflash_core.calibration.request import CalibrationRequest  # noqa: E402
from dflash_core.decode import hybrid, load_target, machine, steps  # noqa: E402
from dflash_core.decode.generate import Decoder  # noqa: E402
from dflash_core.replay import trace  # noqa: E402
from scripts.reporter import MemoryReporter  # noqa: E402
from tests.support.in_process import ran  # noqa: E402
from tests.support.jobs import asking  # noqa: E402
from tests.support.tiny import tiny_pair  # noqa: E402

PROMPTS = asking("5 9 2 7", "1 8", "44 3 60", "7 7 21")
SPREADS = {1: (4,), 2: (1, 3)}  # Each of the two gets a linear-attention layer.


def bench(pair, devices, **options):
    """Each step after the prefill reads from the device once."""
    step, reads, used = Decoder._step, set(), set()

    def counted(decoder):
        pretend.reads.clear()
        result = step(decoder)
        reads.add(len(pretend.reads))
        used.update(str(parameter.device) for parameter in decoder.target.model.parameters())
        return result

    with patch.object(Decoder, "_step", counted):
        work = {"prompts": PROMPTS[:1], "max_new_tokens": 6, "draft_lengths": [3], "dtype": "bfloat16"}
        records = ran(pair, layers_per_gpu=SPREADS[devices], **work | options).records
    assert {record.new_tokens for record in records} == {6}
    if options.get("engine") != "replay":
        assert used == {f"{pretend.KIND}:{index}" for index in range(devices)}, used
        assert reads == {1}, f"a step read from the device {max(reads)} times"


def eliminate_among_few(scorer, candidates, *others):
    """Every operation is slow here, and three candidates take the paths that all of them would."""
    return eliminate_candidates(scorer, candidates[:1] + candidates[1:][-2:], *others)


def calibrate(pair, devices):
    """A random drafter is useless, so the bar is lowered for the search to run to its end."""
    config = generate_config(pair).with_values({"block_size": 4})
    request = CalibrationRequest(
        prompts=PROMPTS,
        max_new_tokens=5,
        thinking=devices == 1,
        dtype="bfloat16",
        layers_per_gpu=SPREADS[devices],
        stated=["block_size"],
    )
    with ExitStack() as stack:
        stack.enter_context(
            patch.multiple(calibration, USEFUL_LENGTH=0, BLOCK_SIZES=(4,), FEWEST_PROMPTS=4, MIN_TERMS=2)
        )
        stack.enter_context(patch.multiple("dflash_core.calibration.search", MAX_QUICK_ROUNDS=1, MAX_THOROUGH_ROUNDS=1))
        stack.enter_context(patch("dflash_core.calibration.scorer.PHASES", (0,)))
        stack.enter_context(patch("dflash_core.calibration.search.eliminate_candidates", eliminate_among_few))
        assert calibration.calibrate(request, pair, config, MemoryReporter()).results


def with_fault(module, name, fault, case):
    with patch.object(module, name, partial(fault, getattr(module, name))):
        case()


def outcome(case):
    try:
        case()
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return "ok"


def main(folder):
    pairs, cases = {}, {}
    for family in ("qwen3.5", "gemma3"):
        (folder / family).mkdir()
        pairs[family] = tiny_pair(folder / family, family)
    for devices in SPREADS:
        for family, pair in pairs.items():
            on = f"{family} on {devices}"
            cases[f"chain and tree, {on}"] = partial(bench, pair, devices, tree_budgets=[8])
            sampling = {"temperature": 0.8, "top_p": 0.9, "top_k": 20}
            cases[f"sampling, {on}"] = partial(bench, pair, devices, tree_budgets=[8], sampling=sampling)
            # Each spread has its own thinking mode, or the second would find the first one's trace.
            cases[f"replay, {on}"] = partial(
                bench, pair, devices, tree_budgets=[8], engine="replay", thinking=devices == 1
            )
        cases[f"calibration, qwen3.5 on {devices}"] = partial(calibrate, pairs["qwen3.5"], devices)
    on_two = cases["chain and tree, qwen3.5 on 2"]
    first = torch.device(pretend.KIND, 0)
    cases["planted: a tensor left on the first device"] = partial(
        with_fault, hybrid, "_windows", lambda real, *given: real(*given).to(first), on_two
    )
    cases["planted: a second read"] = partial(
        with_fault, steps, "is_sound", lambda real, logits: real(logits) * bool(real(logits)), on_two
    )
    with ExitStack() as stack:
        for module in (load_target, machine, trace):
            stack.enter_context(patch.object(module, "compute_device", lambda: first))
        stack.enter_context(patch("dflash_core.benchmark.decoding.WARM_UP_TOKENS", 1))
        stack.enter_context(pretend.Factories())
        print(json.dumps({name: outcome(case) for name, case in cases.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
