"""Kernels from the Hub are code, which transformers fetches and runs unless it is stopped."""

import os
import sys

VARIABLE = "USE_HUB_KERNELS"
ADVICE = f"If it needs kernels from the Hub, which are code, allow them with {VARIABLE}=1."


def are_hub_kernels_allowed() -> bool:
    return os.environ.get(VARIABLE, "").lower() in ("1", "true", "yes", "on")


def forbid_hub_kernels_unless_allowed() -> None:
    """Call this before transformers is imported.

    Several quantisers, and a config that names a kernel as its attention, ignore the variable. So the package that
    does the fetching is hidden too.
    """
    if not are_hub_kernels_allowed():
        os.environ[VARIABLE] = "0"
        sys.modules["kernels"] = None  # type: ignore[assignment]
