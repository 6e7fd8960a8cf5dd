"""A folder of links that shows a checkpoint the way that transformers and the servers expect one."""

import json
from pathlib import Path

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import SIDE_SUFFIXES, Checkpoint
from dflash_core.checkpoint.tensors import TORCH
from dflash_core.errors import InputError
from dflash_core.parsing.jsonfile import to_text


def why_no_model_folder(checkpoint: Checkpoint) -> str | None:
    if checkpoint.format != TORCH:
        return None
    return f"{checkpoint.name} is stored as torch files, and a target runs only from safetensors or GGUF. Save it so."


def link_model_folder(checkpoint: Checkpoint, folder: Path, progress: Progress) -> Path:
    """Link the files under their usual names, and write a clean config. Other checkpoints are left out."""
    if checkpoint.is_gguf:
        source = checkpoint.fetch(progress)
        folder.mkdir(parents=True)
        for name in checkpoint.weight_files:
            (folder / name).symlink_to(source / name)
        return folder
    if reason := why_no_model_folder(checkpoint):
        raise InputError(reason)
    if checkpoint.config is None:
        raise InputError(f"{checkpoint.name} has no config.json, so it cannot be run.")
    source, count = checkpoint.fetch(progress), len(checkpoint.headers)
    folder.mkdir(parents=True)
    shards = {name: f"model-{i:05}-of-{count:05}.safetensors" for i, name in enumerate(checkpoint.weight_files, 1)}
    side = [name for name in checkpoint.files.sizes if name.endswith(SIDE_SUFFIXES) and ".index." not in name]
    for name in {*side, *shards} - {"config.json", "adapter_config.json"}:
        (folder / shards.get(name, name)).symlink_to(source / name)
    weight_map = {tensor.name: shards[header.file] for header in checkpoint.headers for tensor in header.tensors}
    index = {"metadata": {"total_size": checkpoint.size_bytes}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config = {key: value for key, value in checkpoint.config.content.items() if key != "transformers_weights"}
    (folder / "config.json").write_text(to_text(config))
    return folder
