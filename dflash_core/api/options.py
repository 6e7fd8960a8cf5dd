"""From the arguments that every job takes to its request's fields."""

import os
from typing import Any

from dflash_core.checkpoint.sources.local import pasted_path
from dflash_core.errors import InputError
from dflash_core.jobs.tracing import stored_prompts
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import Prompts, default_prompts, given_prompts
from dflash_core.runs.request import TraceOptions
from dflash_core.target.target import Target


def prompts_and_trace(
    prompts: Prompts | None, pair: Pair | None, target: Target | None, tracing: TraceOptions
) -> dict[str, Any]:
    if unknown := sorted(tracing.keys() - TraceOptions.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = tracing.get("trace_folder")
    fields = dict(tracing, trace_folder=(folder := given and str(pasted_path(os.fspath(given)))))
    if not folder or tracing.get("trace_url") or target is None:
        return fields | {"prompts": given_prompts(prompts) or default_prompts(pair)}
    if prompts is not None:
        raise InputError("Stored hidden states bring their own prompts. Leave the prompts out, or give trace_url.")
    return fields | stored_prompts(str(folder), target.checkpoint)
