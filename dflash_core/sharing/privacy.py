"""Keeping the user's names out of a report.

A report is built from figures and from models that have been renamed. Only text that may quote something else, such
as an error or a finding, goes through a `Scrubber`.
"""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.pair.pair import Pair

HIDDEN = "[hidden]"
_ADDRESS = r"\b[a-z][a-z0-9+.-]*://[^\s\"']*[^\s\"'.,;:)]|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b|\bupload:\w+"
_PATH = r"(?<![\w.)\]])(?:~|\.\.?)?/[^\s\"']*[^\s\"'.,;:)]"
SHORTEST_NAME, SHORTEST_VALUE = 3, 8
COMMON_NAMES = frozenset((
    "config", "config.json", "model", "models", "model.safetensors", "model.gguf", "drafter", "target", "checkpoint",
    "full", "sliding", "default", "dflash", "dspark", "eagle3", "mtp", "vllm", "sglang", "llamacpp", "weights",
    "bfloat16", "none", "all",
))  # fmt: skip
"""These tell nothing about a user, and our own sentences need them."""


def renamed(pair: Pair) -> Pair:
    """What is said of this pair names no file."""
    drafter, target = pair.drafter, pair.target
    return Pair(
        replace(
            drafter,
            checkpoint=replace(drafter.checkpoint, name="the drafter"),
            config=drafter.config and replace(drafter.config, name="config.json"),
        ),
        replace(target, checkpoint=replace(target.checkpoint, name="the target")),
    )


class Scrubber:
    """Hides paths, addresses, this machine's names, the environment's values, and whatever else it is given."""

    def __init__(self, locations: Iterable[str | None] = (), names: Iterable[str] = ()) -> None:
        paths = [each for each in locations if each and not public_name(each)]
        words = {*names, *_own_names(), *(part for path in paths for part in _parts(path))}
        words |= {value for value in os.environ.values() if len(value) >= SHORTEST_VALUE}
        kept = [w for w in words if len(w) >= SHORTEST_NAME and not w.isdigit() and w.lower() not in COMMON_NAMES]
        whole_paths = [rf"{re.escape(path)}(?:/[^\s\"']*[^\s\"'.,;:)])?" for path in _longest_first(paths)]
        whole_words = [rf"(?<![^\W_]){re.escape(word)}(?![^\W_])" for word in _longest_first(kept)]
        self.pattern = re.compile("|".join([*whole_paths, _ADDRESS, _PATH, *whole_words]))

    def __call__(self, text: str) -> str:
        return self.pattern.sub(HIDDEN, text)


def without_own_names(text: str) -> str:
    """For a Hub id, whose owner may have the user's name."""
    names = [re.escape(name) for name in _own_names() if len(name) >= SHORTEST_NAME]
    return re.sub(rf"(?i)\b({'|'.join(names)})\b", HIDDEN, text) if names else text


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=len, reverse=True)


def _parts(path: str) -> Iterator[str]:
    yield from PurePath(path).parts
    yield PurePath(path).stem
    yield from re.findall(r"://([^/:]+)", path)  # An address's host.


def _own_names() -> list[str]:
    names = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    return names
