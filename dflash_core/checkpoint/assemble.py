"""From a set of files, wherever they are, to a checkpoint."""

from dflash_core.checkpoint.file_names import INDEX_SUFFIX, entry_points, is_gguf_name
from dflash_core.checkpoint.files import Files
from dflash_core.checkpoint.formats.registry import SUFFIXES
from dflash_core.checkpoint.gguf_roles import in_same_role
from dflash_core.checkpoint.held_drafter import drafter_inside
from dflash_core.checkpoint.listing import Checkpoint, read_json_file
from dflash_core.checkpoint.shards import head_files_beside, read_headers, refuse_distributed, unnumbered_shards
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
    unindexed: tuple[str, ...] = ()
    if entry is not None:
        headers = read_headers(files, entry)
    elif joined := unnumbered_shards(files, entries):
        headers = joined
    elif entries:
        headers = read_headers(files, entries[-1])
        if len(entries) > 1:
            notes = (f"Opened {entries[-1]}; the folder also holds {join_truncated(entries[:-1])}.",)
            alike = in_same_role(entries, entries[-1]) if is_gguf_name(entries[-1]) else entries
            siblings = tuple(f"{location}/{other}" for other in alike) if len(alike) > 1 else ()
    else:
        refuse_distributed(files, files.sizes)
    if headers and (head := head_files_beside(files, headers)):
        headers += head
        siblings = tuple(each for each in siblings if not each.endswith(head[0].file)) if len(entries) > 2 else ()
        notes = notes if siblings else ()
        unindexed = tuple(each.file for each in head) if any(name.endswith(INDEX_SUFFIX) for name in entries) else ()
    is_gguf = bool(headers) and headers[0].format == GGUF  # Its metadata is its config, whatever lies beside it.
    config = None if is_gguf else read_json_file(files, "config.json")
    if inside := drafter_inside(headers):
        headers = inside
        config = None if inside[0].found_under.endswith("_module") else config  # ModelOpt leaves the target's there.
        notes += (f"The drafter is the tensors under {inside[0].found_under}. The rest of the file is left aside.",)
    if not headers and config is None:
        found = f"only {join_truncated(sorted(files.sizes))}" if files.sizes else "no files"
        raise InputError(
            f"{location} holds {found}; a .safetensors, .gguf or torch file, or a config.json, was expected."
        )
    return Checkpoint(location, name, files, headers, config, notes, siblings, unindexed)


def _is_config(files: Files, name: str) -> bool:
    if name.endswith((".index.json", *SUFFIXES)):
        return False
    start = files.read(name, 0, min(files.sizes[name], 16))
    is_safetensors = start[4:9] == b"\0\0\0\0{"
    return name.lower().endswith((".json", ".jsonc")) or (b"{" in start[:8] and not is_safetensors)
