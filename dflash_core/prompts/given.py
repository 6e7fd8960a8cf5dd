"""The prompts of a job that names none, or that is started from Python."""

import logging
import os
from collections.abc import Sequence

from dflash_core.errors import InputError
from dflash_core.pair.examples import DEMO_PROMPTS, is_demo
from dflash_core.pair.pair import Pair
from dflash_core.prompts.conversations import as_prompt
from dflash_core.prompts.prompt import SHIPPED_PROMPTS, Prompt
from dflash_core.prompts.reading import load_prompts, open_prompts, turns_to_run


def default_prompts(pair: Pair | None) -> list[Prompt]:
    return load_prompts(DEMO_PROMPTS if pair and is_demo(pair.drafter.checkpoint) else SHIPPED_PROMPTS)


Prompts = str | os.PathLike[str] | Sequence[str | Prompt]
"""A prompts file or a data set on the Hub, or a list of prompts. A string in a list is one user turn."""


def given_prompts(prompts: Prompts | None) -> list[Prompt] | None:
    if prompts is None:
        return None
    if isinstance(prompts, str | os.PathLike):
        read = open_prompts(os.fspath(prompts))
        for warning in (*read.warnings, *turns_to_run(read.prompts, all_turns=False)[1]):
            logging.getLogger(__name__).warning(warning)
        return read.prompts
    if not (found := [as_prompt(each, f"Prompt {number}") for number, each in enumerate(prompts, start=1)]):
        raise InputError("The list of prompts is empty. Leave it out to use the built-in ones.")
    return found
