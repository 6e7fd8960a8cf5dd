"""Prints what tells one install of an engine from another, without importing it. The argument is its package."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

LIBRARIES = ("transformers", "torch", "triton")
"""An answer also depends on these."""


def installed(package: str) -> list[object] | None:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    origin = Path(spec.origin)
    versions = sorted(each.name for each in origin.parent.parent.glob(f"{package}*-info"))
    return [spec.origin, origin.stat().st_mtime_ns, versions]


if __name__ == "__main__":
    print(json.dumps([installed(package) for package in (sys.argv[1], *LIBRARIES)]))
