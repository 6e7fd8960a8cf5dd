"""Runs in an engine's interpreter: the engine's name, then folders with questions. The engine is imported only once."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from dflash_lens_probe.answering import write_answer

gc.disable()  # A collection in a fork would copy most of its memory.
ask = import_module(f"dflash_lens_probe.ask_{sys.argv[1]}").prepare()
first, *others = map(Path, sys.argv[2:])
write_answer(first, ask)  # A sound one, for the imports that the engine puts off.
for folder in others:
    if not os.fork():  # So that no question changes what the next one meets.
        known = set(sys.modules)
        write_answer(folder, ask)
        (folder / "imported").write_text(" ".join(name for name in sys.modules if name not in known))
        os._exit(0)
    os.wait()
    for name in (folder / "imported").read_text().split():  # The next forks then have them.
        with suppress(ImportError):
            import_module(name)
