"""The config that a trainer used, for a checkpoint that it saved without one."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.formats.torch_file import read_settings
from dflash_core.checkpoint.listing import MODELOPT_STATE, Checkpoint, read_json_file
from dflash_core.checkpoint.sources.allowed_paths import is_allowed_path
from dflash_core.errors import InputError
from dflash_core.parsing.dotted import find
from dflash_core.parsing.jsonfile import MAX_JSON_BYTES, JsonFile, read_json
from dflash_core.target.layer_types import FULL, SLIDING

_MODELOPT_KEYS = ("num_hidden_layers", "hidden_act", "rms_norm_eps", "target_layer_ids", "sliding_window")


@lru_cache(8)
def trainers_config(checkpoint: Checkpoint) -> JsonFile | None:
    """It may state only some settings. None if nothing is recorded, or not in the form that we know."""
    with suppress(InputError, LookupError, TypeError, ValueError):
        if MODELOPT_STATE in checkpoint.files.sizes and checkpoint.found_under:
            return _of_modelopt(checkpoint)
        if checkpoint.headers and "strategy" in checkpoint.headers[0].settings:
            return _of_specforge(checkpoint, checkpoint.headers[0].settings)
    return None


def _of_specforge(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> JsonFile | None:
    """Its state has the path and the SHA-256 of the draft config, and the settings that the run resolved."""
    source = dict(settings.get("specforge_model_provenance") or ())
    names = ("target_layer_ids", "block_size", "mask_token_id")
    resolved = {name: settings[key] for name in names if (key := f"{settings['strategy']}_{name}") in settings}
    if settings["strategy"] == "eagle3" and source.get("capture_layers"):
        resolved = {"eagle_config": {"eagle_aux_hidden_state_layer_ids": source["capture_layers"]}}
    file = _draft_config(checkpoint, source.get("draft_config"))
    if file is None:
        return JsonFile(checkpoint.weight_files[0], resolved) if resolved else None
    unstated = {name: value for name, value in resolved.items() if not _states(file.content, name)}
    return JsonFile(file.name, file.content | unstated)


def _states(document: dict[str, Any], name: str) -> bool:
    return any(find(document, place) is not None for place in (name, f"dflash_config.{name}"))


def _draft_config(checkpoint: Checkpoint, identity: Any) -> JsonFile | None:
    """The file with that very content: where it was, or in the checkpoint's folder or the run's."""
    if not identity or identity[0] != "file-stat-v2":
        return None
    _, path, (_, _, size_bytes, sha256) = identity
    folder = checkpoint.files.local_folder
    nearby = [*folder.glob("*.json"), *folder.parent.glob("*.json")] if folder else []
    for file in filter(is_allowed_path, (*nearby, Path(path))):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size == size_bytes <= MAX_JSON_BYTES:
                content = file.read_bytes()
                if hashlib.sha256(content).hexdigest() == sha256:
                    return read_json(content, file.name)
    return None


def _of_modelopt(checkpoint: Checkpoint) -> JsonFile:
    """Its drafter takes the RoPE base of the target whose config.json lies beside it, and no RoPE scaling."""
    files = checkpoint.files
    state = read_settings(MODELOPT_STATE, files.sizes[MODELOPT_STATE], partial(files.read, MODELOPT_STATE))
    settings = dict(state["modelopt_state_dict"])["dflash"]["config"]
    architecture, window = settings["dflash_architecture_config"], settings.get("dflash_swa_window_size")
    target = held.content if (held := read_json_file(files, "config.json")) else {}
    text = target.get("text_config") or target
    document = {key: architecture[key] for key in _MODELOPT_KEYS if key in architecture} | {
        "block_size": settings["dflash_block_size"],
        "mask_token_id": settings["dflash_mask_token_id"],
        "layer_types": [SLIDING if window else FULL] * architecture["num_hidden_layers"],
        "sliding_window": window,
        "is_causal": settings.get("dflash_draft_attention") == "causal",
        "sample_from_anchor": architecture.get("projector_type") == "dspark",
        "rope_theta": find(text, "rope_parameters.rope_theta") or text.get("rope_theta"),
    }
    stated = {name: value for name, value in document.items() if value is not None}
    return JsonFile(MODELOPT_STATE, stated | {"rope_scaling": None})
