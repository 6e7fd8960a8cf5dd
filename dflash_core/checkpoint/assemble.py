"""From a set of files, wherever they are, to a checkpoint."""

from dflash_core.checkpoint.files import Files
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.listing import Checkpoint, read_json_file
from dflash_core.checkpoint.shards import entry_points, read_headers, unnumbered_shards, why_no_weights
from dflash_core.checkpoint.tensors import GGUF, Header
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated


def assemble(files: Files, location: str, name: str, entry: str | None = None) -> Checkpoint:
    """Open the checkpoint that the file `entry` belongs to, or else the folder's own."""
    entries = entry_points(files.sizes)
    if entry is not None and _is_config(files, entry):
        beside = ("Only this config was read. Point at its folder to include the weights beside it.",)
        return Checkpoint(location, name, files, (), read_json_file(files, entry), beside if entries else ())
    notes: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()
    headers: tuple[Header, ...] = ()
    if entry is not None:
        headers = read_headers(files, entry)
    elif joined := unnumbered_shards(files, entries):
        headers = joined
    elif entries:
        headers = read_headers(files, entries[-1])
        if len(entries) > 1:
            notes = (f"Opened {entries[-1]}; the folder also holds {join_truncated(entries[:-1])}.",)
            siblings = tuple(f"{location}/{other}" for other in entries)
    elif cause := why_no_weights(files.sizes):
        hint = " Its config.json can be opened alone." if "config.json" in files.sizes else ""
        raise InputError(f"{name} holds no safetensors or GGUF file.{hint} {cause}")
    is_gguf = bool(headers) and headers[0].format == GGUF  # Its metadata is its config, whatever lies beside it.
    config = None if is_gguf else read_json_file(files, "config.json")
    if not headers and config is None:
        found = f"only {join_truncated(sorted(files.sizes))}" if files.sizes else "no files"
        raise InputError(f"{location} holds {found}; a .safetensors or .gguf file, or a config.json, was expected.")
    return Checkpoint(location, name, files, headers, config, notes, siblings)


def _is_config(files: Files, name: str) -> bool:
    if name.endswith((".index.json", *SUFFIXES)):
        return False
    start = files.read(name, 0, min(files.sizes[name], 16))
    is_safetensors = start[4:9] == b"\0\0\0\0{"
    return name.lower().endswith((".json", ".jsonc")) or (b"{" in start[:8] and not is_safetensors)
