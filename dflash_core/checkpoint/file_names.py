"""What a file's name says: whether it holds weights, and which checkpoint it belongs to."""

import re
from collections.abc import Iterable
from pathlib import Path

from natsort import natsort_keygen

from dflash_core.checkpoint.formats import torch_file
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.gguf_roles import method_in_name

INDEX_SUFFIX = ".safetensors.index.json"
DISTRIBUTED_SUFFIX = ".distcp"
SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d{1,5})-of-(?P<count>\d{1,5})(?P<suffix>\.safetensors|\.gguf|\.bin)")
_NOT_WEIGHTS = re.compile(
    r"\.|(.*[_.-])?(optim|scheduler|rng_state|train(er|ing)_(args|state(?!\.pt$))|mask_embedding)(?!.*\.gguf$)|"
    r"(.*[_.-])?(rng|scaler|modelopt_state|random_states.*|vocab_mapping|token_freq|d2t|t2d|rank_?\d+)\.(pt|pth|bin)$|"
    r"(.*[_.-])?mmproj.*\.gguf$|imatrix.*\.gguf$|.*imatrix\.gguf$"  # A vision tower, and statistics for quantising.
)
natural_order = natsort_keygen(lambda name: name[:1000])  # Python refuses to read a number of over 4,300 digits.
"""A sort key that puts checkpoint-900 before checkpoint-1000."""


def shard_family(name: str) -> str:
    """A key that is equal for all numbered shards of one checkpoint. Any other file's key is its name."""
    return SHARD.sub(r"\g<stem>*-of-\g<count>\g<suffix>", name)


def holds_weights(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not _NOT_WEIGHTS.match(name)


def is_torch_name(name: str) -> bool:
    return name.lower().endswith(torch_file.SUFFIXES)


def weight_files_among(names: Iterable[str]) -> list[str]:
    """Beside weights in another format, a torch file is a copy of them, or a trainer's state."""
    weights = list(filter(holds_weights, names))
    return [name for name in weights if not is_torch_name(name)] or weights


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_training_step(folder_name: str) -> bool:
    """True for a name such as checkpoint-500, and false for a model's other folders, such as `original`."""
    return folder_name[-1:].isdecimal()


def is_staging(name: str) -> bool:
    """True for what a trainer is still writing, and will rename."""
    return bool(re.match(r"\.|tmp[-_]|.*\.(tmp|part|replaced-\d+)$", name))


def without_links(paths: list[Path]) -> list[Path]:
    """Leaves out the links to others of them, such as checkpoint_best."""
    real = {path.resolve() for path in paths if not path.is_symlink()}
    return [path for path in paths if not (path.is_symlink() and path.resolve() in real)]


def entry_points(names: Iterable[str]) -> list[str]:
    """One file name for each checkpoint in a folder: its index, one of its shards or its only file.

    The checkpoint to open by default comes last. That is a GGUF only if there is no other.
    """
    ordered = sorted(names, key=natural_order)
    indexes = [name for name in ordered if name.endswith(INDEX_SUFFIX) and not _NOT_WEIGHTS.match(name)]
    weights = [name for name in weight_files_among(ordered) if not is_gguf_name(name)]
    if any(map(is_torch_name, weights)) and not indexes:
        first = {shard_family(name): name for name in weights}.values()
        return sorted(
            first, key=lambda name: (name.startswith(("model", "pytorch_model")), name != "training_state.pt")
        )
    if indexes and "model.safetensors" not in weights:
        return gguf_entry_points(ordered) + sorted(indexes, key=lambda name: name.startswith("model."))
    one_of_each = {shard_family(name): name for name in weights}
    return gguf_entry_points(ordered) + sorted(one_of_each.values(), key=lambda name: name == "model.safetensors")


def gguf_entry_points(paths: Iterable[str]) -> list[str]:
    """The first part of each GGUF, which is the one that llama.cpp is given. Drafters come before targets."""
    first: dict[str, str] = {}
    for path in sorted(paths, key=natural_order):
        if is_gguf_name(path) and holds_weights(path.rpartition("/")[2]):
            first.setdefault(shard_family(path), path)
    return sorted(first.values(), key=lambda path: not method_in_name(path))


def is_distributed(names: Iterable[str]) -> bool:
    return any(name.endswith(DISTRIBUTED_SUFFIX) for name in names)
