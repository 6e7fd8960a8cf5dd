"""A drafter that its trainer saved inside a larger model, such as its target."""

import re
from dataclasses import replace

from dflash_core.checkpoint.tensors import Header

_PREFIX = re.compile(r"(?:.*\.)?(?:dflash_module|eagle_module|draft_model)\.(?=(?:fc|context_proj)\.weight$)")
"""ModelOpt's two, and that of TorchSpec's and SpecForge's training models."""


def drafter_inside(headers: tuple[Header, ...]) -> tuple[Header, ...] | None:
    """The drafter's tensors alone, without their prefix. None if there is none, or if it is all that a file holds."""
    names = [tensor.name for header in headers for tensor in header.tensors]
    candidates = (name for name in names if name.endswith(("fc.weight", "context_proj.weight")))
    prefix = next((found[0] for found in map(_PREFIX.match, candidates) if found), None)
    if prefix is None or (all(name.startswith(prefix) for name in names) and not headers[0].found_under):
        return None
    parts = (
        replace(
            header,
            tensors=tuple(
                replace(tensor, name=tensor.name.removeprefix(prefix))
                for tensor in header.tensors
                if tensor.name.startswith(prefix) and "rotary_emb" not in tensor.name
            ),
            found_under=".".join(filter(None, [header.found_under, prefix.rstrip(".")])),
        )
        for header in headers
    )
    return tuple(part for part in parts if part.tensors)
