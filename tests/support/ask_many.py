"""Runs in an engine's interpreter: the engine's name, then folders with questions. The engine is imported only once."""

import os
import sys
from importlib import import_module
from pathlib import Path

from dflash_lens_probe.answering import write_answer

ask = import_module(f"dflash_lens_probe.ask_{sys.argv[1]}").prepare()
first, *others = map(Path, sys.argv[2:])
write_answer(first, ask)  # A sound one, for the imports that the engine puts off.
for folder in others:
    if not os.fork():  # So that no question changes what the next one meets.
        write_answer(folder, ask)
        os._exit(0)
    os.wait()
