"""How vLLM is started to write hidden states. Its ids count a layer's input, so layer i's output is id i + 1."""

import json
import re
from collections.abc import Collection, Iterable

from dflash_core.engines.registry import VLLM
from dflash_core.runs.request import ServerOptions
from dflash_core.target.target import Target

_SERVED_NAME = re.compile(r"hidden-states:(\d{1,4}(?:,\d{1,4})*)")


def ids_of(layers: Iterable[int]) -> list[int]:
    return sorted({layer + 1 for layer in layers})


def layers_of(ids: Iterable[int]) -> list[int]:
    """In the order of a file's second axis. -1 is the embedding."""
    return sorted({each - 1 for each in ids})


def extraction_flags(layers: Collection[int], folder: str) -> list[str]:
    """No endpoint tells which layers a server writes, so the model is served under a name that does."""
    ids = ids_of(layers)
    speculation = {
        "method": "extract_hidden_states",
        "num_speculative_tokens": 1,
        "draft_model_config": {"hf_config": {"eagle_aux_hidden_state_layer_ids": ids}},
    }
    transfer = {
        "kv_connector": "ExampleHiddenStatesConnector",
        "kv_role": "kv_producer",
        "kv_connector_extra_config": {"shared_storage_path": folder},
    }
    return [
        *("--served-model-name", f"hidden-states:{','.join(map(str, ids))}"),
        *("--speculative-config", json.dumps(speculation)),
        *("--kv-transfer-config", json.dumps(transfer)),
    ]


def ids_in_name(served_name: str) -> list[int] | None:
    """None for a server that was not started by our command."""
    found = _SERVED_NAME.fullmatch(served_name)
    return list(map(int, found[1].split(","))) if found else None


def extraction_command(
    target: Target, layers: Collection[int], folder: str, options: ServerOptions, dtype: str, port: int | None = None
) -> list[str]:
    """For the user to run."""
    return [
        *VLLM.printed_program,
        *VLLM.printed_target(target.checkpoint),
        *("--host", "127.0.0.1", *(["--port", str(port)] if port else [])),
        *VLLM.option_arguments(options, dtype),
        "--no-enable-prefix-caching",
        *extraction_flags(layers, folder),
    ]
