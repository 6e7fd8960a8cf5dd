"""Copies of a checkpoint with some values changed."""

import os
import shutil

import torch
from safetensors.torch import load_file, save_file

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import no_progress
from dflash_core.families.base.measured import measured_on
from dflash_core.target.fingerprint import fingerprint_of

DOWN = "layers.1.mlp.down_proj.weight"


def changed_copy(source, folder, changes):
    """`changes` has a function for each tensor's name."""
    path = shutil.copytree(source, folder) / "model.safetensors"
    stored = {name: each.clone() for name, each in load_file(path).items()}
    save_file(stored | {name: change(stored[name]) for name, change in changes.items()}, path, {"format": "pt"})
    return folder


def with_nan(tensor):
    return tensor.index_put((torch.tensor([1]),) * tensor.dim(), tensor.new_tensor(torch.nan))


def this_pair(pair):
    """What a calibration of it records in each origin."""
    digests = (checkpoint_digest(each.checkpoint, no_progress) for each in (pair.drafter, pair.target))
    return measured_on(*digests, fingerprint_of(pair.target))


def overwrite_keeping_times(path, data):
    """As `cp -p` does with a file of the same size and time."""
    before = path.stat()
    assert len(data) == before.st_size and data != path.read_bytes()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change_a_value(path):
    """The lowest bit of one float32, with the file's size and times as they were."""
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    overwrite_keeping_times(path, bytes(data))
