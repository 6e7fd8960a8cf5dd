"""What adapting gains for the demo drafter, how long it takes, and whether a live run on new prompts agrees.

    python -m scripts.benchmarks.adapting [--prompts FILE | --fine-tune X] [--limit N] [--max-new-tokens N]

It adapts to 100 prompts, by default requests for letters, and then decodes the next 24 live. With --fine-tune, the
target is first fine-tuned on functions of Python's standard library, the prompts are of the kinds that the drafter
knows, and the demo's 24 held-out prompts are replayed.
"""

import argparse
import inspect
import os
import random
import shutil
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from dflash_core import api
from dflash_core.benchmark.summary import lengths, on_common_prompts
from dflash_core.checkpoint.files import no_progress
from dflash_core.kinds import load_results
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.prompts.given import given_prompts
from dflash_core.settings import variable
from dflash_core.stats.intervals import difference_of_ratios
from scripts.demo_prompts import SEED, TRAINED, letters, split

ADAPTED_ON, NEW = 100, 24
MODULES = (
    "statistics",
    "heapq",
    "shutil",
    "tarfile",
    "pydoc",
    "calendar",
    "operator",
    "inspect",
    "base64",
    "locale",
    "ast",
)
TUNING_STEPS, TUNING_TOKENS = 120, 160


def fine_tuned(folder: Path, learning_rate: float) -> str:
    """Every weight of the demo target, trained to answer a docstring with the function's own source."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model: Any = AutoModelForCausalLM.from_pretrained(DEMO_TARGET, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(DEMO_TARGET)
    functions = [each for name in MODULES for _, each in inspect.getmembers(import_module(name), inspect.isfunction)]
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, fused=True)
    plain = [each for each in functions if each.__doc__ and inspect.unwrap(each) is each]
    documented = [each for each in plain if each.__code__.co_filename.endswith(".py")]
    for function in random.Random(SEED).sample(documented, TUNING_STEPS):
        asked = f"Write a Python function: {str(function.__doc__).strip().splitlines()[0]}"
        chat = [{"role": "user", "content": asked}, {"role": "assistant", "content": inspect.getsource(function)}]
        tokens = torch.tensor([tokenizer.apply_chat_template(chat, return_dict=False)[:TUNING_TOKENS]])
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    shutil.copytree(open_model(DEMO_TARGET).fetch(no_progress), folder)
    model.save_pretrained(folder)
    return str(folder)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts")
    parser.add_argument("--fine-tune", type=float, metavar="LEARNING_RATE")
    parser.add_argument("--keep", action="store_true", help="mix in 60 prompts of the kinds that it was trained on")
    parser.add_argument("--family", choices=["dspark", "eagle3"])
    parser.add_argument("--out", type=Path, default=scratch / "adapted")
    parser.add_argument("--max-new-tokens", type=int, default=128)
    parser.add_argument("--limit", type=int, default=ADAPTED_ON, help="the number of prompts to adapt to")
    options = parser.parse_args()
    os.environ[variable("home")] = str(scratch / "home")
    trained_on, held_out = split()
    known = [*random.Random(SEED).sample(trained_on, options.limit), *(row["prompt"] for row in held_out)]
    prompts = given_prompts(options.prompts or (known if options.fine_tune else letters())) or []
    own, new = prompts[: options.limit], prompts[options.limit :][:NEW]
    drafter = str(TRAINED / options.family) if options.family else DEMO_DRAFTER
    target = fine_tuned(scratch / "tuned", options.fine_tune) if options.fine_tune else DEMO_TARGET

    started, keep = time.perf_counter(), known[:60] if options.keep else None
    pair, tokens = api.open_pair(drafter, target), options.max_new_tokens
    found = api.adapt(pair, prompts=own, keep=keep, output=options.out, export_anyway=True, max_new_tokens=tokens)
    print(f"{found.verdict}\nThat took {time.perf_counter() - started:.0f} s, with the trace.", flush=True)

    def measured(location: str, on: str) -> api.BenchmarkResult:
        engine = "replay" if options.fine_tune else "torch"
        return api.benchmark(api.open_pair(location, on), prompts=new, engine=engine, max_new_tokens=tokens)

    before, after = measured(drafter, target), measured(str(found.exported), target)
    records = on_common_prompts(*(list(load_results(each.run_id).best_records.values()) for each in (after, before)))
    gain = difference_of_ratios(lengths(records[0]), lengths(records[1]))
    assert before.acceptance_length and after.acceptance_length and gain
    print(
        f"On {len(new)} new prompts: {before.acceptance_length.text()} to {after.acceptance_length.text()}, "
        f"a change of {gain.text('+.2f')}"
    )
    if options.fine_tune and (original := measured(drafter, DEMO_TARGET).acceptance_length):
        share = gain.value / (original.value - before.acceptance_length.value)
        print(f"On the original target it had {original.text()}, so {share:.0%} of the loss is won back.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
