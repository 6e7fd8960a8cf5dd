"""Where a target's trace is kept: in a folder named by its weights, its small files, the dtype and the source."""

import json
from pathlib import Path
from typing import get_args

from dflash_core.checkpoint.digest import fingerprint_with_settings, known_checkpoint_digest
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.engines.registry import VLLM
from dflash_core.engines.server.keys import without_secrets
from dflash_core.runs.request import Dtype, JobRequest, TraceSource
from dflash_core.settings import server_settings
from dflash_core.store.home import data_folder

TRACE_FORMAT = 1
EMBEDDING_AND_HEAD_FILE = "borrowed.safetensors"


def source_key(request: JobRequest) -> str:
    """Differs for sources whose traces must not be mixed. An operator's flag may change the states."""
    if request.trace_source is TraceSource.VLLM:
        operators = server_settings(VLLM.name)
        command = without_secrets([*operators.command, *operators.flags]).command
        return json.dumps([request.trace_source, command, request.dtype, request.server.kv_cache_dtype])
    if request.trace_folder:
        return json.dumps([request.trace_source, request.trace_url or request.trace_folder, request.trace_layers])
    return ""


def trace_folder(target: Checkpoint, digest: str, dtype: str, request: JobRequest) -> Path:
    key = f"{TRACE_FORMAT} {digest} torch.{dtype}{source_key(request)}"
    return data_folder("traces") / fingerprint_with_settings(target, key)


def has_trace(target: Checkpoint, request: JobRequest) -> bool:
    """Whether this source has traced these very weights, so that they may not have to be loaded again."""
    digest, dtypes = known_checkpoint_digest(target), get_args(Dtype) if request.dtype == "auto" else [request.dtype]
    folders = [trace_folder(target, digest, each, request) for each in dtypes] if digest else []
    return any(path.name != EMBEDDING_AND_HEAD_FILE for folder in folders for path in folder.glob("*.safetensors"))
