"""Which of the GGUFs in a folder or repository are targets, and which their drafters. As in llama.cpp, names decide."""

import re
from collections.abc import Iterable

METHODS = ("dflash", "dspark", "eagle3", "mtp")
"""In the order in which a drafter is taken."""
USUAL_QUANTISATIONS = ("Q4_K_M", "Q8_0")
"""What llama.cpp takes from a repository unless it is told otherwise."""


def method_in_name(path: str) -> str | None:
    """A target that holds its own head may have `mtp-` further on in its name."""
    found = re.search(r"(^mtp|dflash|dspark|eagle3)-", path.rpartition("/")[2])
    return found[1] if found else None


def has_quantisation(path: str, name: str) -> bool:
    return bool(re.search(rf"(^|[-_./]){re.escape(name)}([-./]|$)", path, re.IGNORECASE))


def likeliest_first(paths: Iterable[str], quantisation: str = "") -> list[str]:
    """Targets come before drafters, and among each the quantisation that was named."""

    def rank(path: str) -> tuple[object, ...]:
        method = method_in_name(path)
        lacking = [not has_quantisation(path, name) for name in (quantisation, *USUAL_QUANTISATIONS) if name]
        named = lacking[:1] if quantisation else []
        return (
            method is not None,
            named,
            METHODS.index(method) if method else 0,
            lacking,
            0 if all(lacking) else len(path),
        )

    return sorted(paths, key=rank)


def drafters_among(paths: Iterable[str], opened: str, quantisation: str = "") -> list[str]:
    """Empty if the file that was opened is a drafter itself."""
    return [] if method_in_name(opened) else likeliest_first(filter(method_in_name, paths), quantisation)


def in_same_role(paths: Iterable[str], opened: str) -> list[str]:
    return [path for path in paths if bool(method_in_name(path)) == bool(method_in_name(opened))]
