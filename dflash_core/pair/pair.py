"""A drafter and the target that it drafts for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from dflash_core.checkpoint.file_names import is_gguf_name
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.checkpoint.sources.local import unquoted
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.base.family import Drafter
from dflash_core.families.kind import Kind, kind_of
from dflash_core.families.reading import read_drafter
from dflash_core.formatting import join_truncated
from dflash_core.pair.examples import open_example
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.target.target import Target, read_target


class SwappedError(InputError):
    """The drafter was given as the target, and the target as the drafter."""


@dataclass(frozen=True, eq=False)
class Pair:
    drafter: Drafter
    target: Target


class ConfiguredPair(NamedTuple):
    """A pair with the config that its drafter runs under."""

    pair: Pair
    config: Config


def open_model(location: str) -> Checkpoint:
    """Open a file, a folder, a Hub id or an example. Only headers and small files are read."""
    return open_example(location) if location.startswith("example:") else open_checkpoint(location)


def open_as_drafter(location: str, opened: Callable[[str], Checkpoint] = open_model) -> Checkpoint:
    """A repository or folder that holds a target with its drafters stands for the likeliest drafter."""
    checkpoint = opened(location)
    found = checkpoint.drafters_beside
    if not found or is_gguf_name(unquoted(location)):
        return checkpoint
    names = [re.split("[/:]", each)[-1] for each in found]
    note = f"Opened the drafter {names[0]}." + (f" Beside it: {join_truncated(names[1:], 30)}." if names[1:] else "")
    return replace(opened(found[0]), notes=(note,), siblings=found if names[1:] else ())


def open_pair(drafter: str, target: str, *, config: JsonFile | None = None, bare: bool = False) -> Pair:
    """Open both from their headers. `config` is used in place of the drafter's own config.json; `bare` ignores that."""
    return pair_of(open_as_drafter(drafter), open_model(target), config=config, bare=bare)


def pair_of(drafter: Checkpoint, target: Checkpoint, *, config: JsonFile | None = None, bare: bool = False) -> Pair:
    drafter_kind, target_kind = kind_of(drafter), kind_of(target)
    if target_kind.is_drafter and drafter_kind is Kind.TARGET:
        raise SwappedError(
            f"The two are swapped: {target.name} is the drafter ({target_kind.label}), and {drafter.name} is its "
            "target. Swap them."
        )
    if target_kind.is_drafter:
        raise InputError(f"{target.name} is itself a drafter ({target_kind.label}). Give the model that it drafts for.")
    if drafter_kind is Kind.TARGET and drafter.headers:
        raise InputError(f"{drafter.name} is a whole language model, not a drafter: it has no fc.weight.")
    return Pair(read_drafter(drafter, config, bare), read_target(target))


def checkpoints_at(location: str) -> tuple[str, ...]:
    """A trainer's output folder stands for all of its checkpoints."""
    checkpoint = open_as_drafter(location)
    return checkpoint.siblings or (checkpoint.location,)
