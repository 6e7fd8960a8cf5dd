"""A drafter and the target that it drafts for."""

from dataclasses import dataclass
from typing import NamedTuple

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.locate import open_checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.kind import Kind, kind_of
from dflash_core.families.reading import read_drafter
from dflash_core.pair.examples import open_example
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.target.target import Target, read_target


class SwappedError(InputError):
    """The drafter was given as the target, and the target as the drafter."""


@dataclass(frozen=True, eq=False)
class Pair:
    drafter: DrafterFiles
    target: Target


class ConfiguredPair(NamedTuple):
    """A pair with the config that its drafter runs under."""

    pair: Pair
    config: Config


def open_model(location: str) -> Checkpoint:
    """Open a file, a folder, a Hub id or an example. Only headers and small files are read."""
    return open_example(location) if location.startswith("example:") else open_checkpoint(location)


def open_pair(drafter: str, target: str, *, config: JsonFile | None = None, bare: bool = False) -> Pair:
    """Open both from their headers. `config` is used in place of the drafter's own config.json; `bare` ignores that."""
    return pair_of(open_model(drafter), open_model(target), config=config, bare=bare)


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
