"""Copies of a checkpoint with some values changed."""

import shutil

import torch
from safetensors.torch import load_file, save_file

DOWN = "layers.1.mlp.down_proj.weight"


def changed_copy(source, folder, changes):
    """`changes` has a function for each tensor's name."""
    path = shutil.copytree(source, folder) / "model.safetensors"
    stored = {name: each.clone() for name, each in load_file(path).items()}
    save_file(stored | {name: change(stored[name]) for name, change in changes.items()}, path, {"format": "pt"})
    return folder


def with_nan(tensor):
    return tensor.index_put((torch.tensor([1]),) * tensor.dim(), tensor.new_tensor(torch.nan))
