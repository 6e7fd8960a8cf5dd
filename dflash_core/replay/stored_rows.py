"""The conversations in a folder of speculators' training data, each with the file of its hidden states."""

import json
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.allowed_paths import require_allowed_path
from dflash_core.errors import InputError
from dflash_core.hardware.plan.prompts import plain_tokenizer
from dflash_core.prompts.prompt import Prompt

STATES_FOLDER = "hidden_states"


class StoredRow(NamedTuple):
    prompt: list[int]
    answer: list[int]
    """The first run of tokens that the loss is taken on."""
    states: Path
    shown: Prompt
    """The same as text."""


def stored_rows(folder: Path, target: Checkpoint, count: int) -> list[StoredRow]:
    """The first so many that have their states and an answer."""
    folder = folder.parent if folder.name == STATES_FOLDER else folder
    if (tokenizer := plain_tokenizer(target)) is None:
        raise InputError(f"{target.name} has no tokenizer.json, which is needed to show stored conversations.")

    def usable() -> Iterator[StoredRow]:
        for number, (tokens, is_trained) in enumerate(_data_set(folder)):
            states = folder / STATES_FOLDER / f"hs_{number}.safetensors"
            start = sum(1 for _ in takewhile(lambda flag: not flag, is_trained))
            end = start + sum(1 for _ in takewhile(bool, is_trained[start:]))
            prompt, answer = tokens[:start], tokens[start:end]
            if prompt and len(answer) > 1 and states.exists() and (text := tokenizer.decode(answer)):
                require_allowed_path(states)
                asked = [{"role": "user", "content": tokenizer.decode(prompt)}]
                yield StoredRow(prompt, answer, states, Prompt(messages=asked, answer=text))

    if not (rows := list(islice(usable(), count))):
        raise InputError(
            f"No conversation in {folder} has both an answer and its file {STATES_FOLDER}/hs_N.safetensors."
        )
    return rows


def _data_set(folder: Path) -> Iterator[tuple[list[int], list[Any]]]:
    """Each row's tokens and loss mask, from the Arrow files that the datasets library saved."""
    import pyarrow  # Slow to import, and seldom needed.

    require_allowed_path(listing := folder / "state.json")
    try:
        for each in json.loads(listing.read_bytes())["_data_files"]:
            require_allowed_path(path := folder / Path(each["filename"]).name)
            with pyarrow.ipc.open_stream(path) as reader:
                for batch in reader:
                    for tokens, mask in zip(batch["input_ids"], batch["loss_mask"], strict=True):
                        yield list(map(int, tokens.as_py())), list(mask.as_py())
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder} cannot be read as speculators' training data, with input_ids and loss_mask ({error}). If it is "
            "the folder that a running vLLM writes to, give that server's URL too.",
            "--trace-url",
        ) from None
