"""A copy of a target with an MTP head in it, in a new folder. Neither source is changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import SIDE_SUFFIXES, Checkpoint, read_json_file
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.checkpoint.tensors import SAFETENSORS
from dflash_core.checkpoint.values import require_finite, stored_pieces
from dflash_core.config.output_file import require_outside_store
from dflash_core.errors import InputError
from dflash_core.export.export import exporting_to
from dflash_core.export.merged_weights import write_tensors, write_weights
from dflash_core.export.scratch import scratch_folders, scratch_in
from dflash_core.families.mtp.exemption import plain_modules, with_exemption
from dflash_core.families.mtp.head import PREFIX, Head, bundled_dspark_drafts, head_name
from dflash_core.families.mtp.rules import layers_key, review_head
from dflash_core.file_modes import restrict_to
from dflash_core.finding import errors, said
from dflash_core.pair.export_mark import CONFIG
from dflash_core.parsing.dotted import find, put
from dflash_core.parsing.jsonfile import to_text
from dflash_core.review.runnable import require_weights
from dflash_core.target.target import read_target

HEAD_FILE, INDEX, MODELOPT_CONFIG = "mtp.safetensors", "model.safetensors.index.json", "hf_quant_config.json"


def require_graftable(head: Head) -> None:
    source, target = head.checkpoint, head.target.checkpoint
    if head.is_assistant or source.is_gguf:
        raise InputError(f"{source.name} is served as it is, beside its target, so there is nothing to graft.")
    if target.format != SAFETENSORS or target.config is None:
        raise InputError(f"A head is grafted onto safetensors with a config.json, and {target.name} is not that.")
    require_weights(source, target)
    if not head.layers and not head.is_in_target:
        raise InputError(f"{source.name} has no MTP head to take. Name the target as it was released.")
    if not head.layers or bundled_dspark_drafts(head.target) or (head.is_modelled and head.misfits):
        raise InputError(said(errors(review_head(head))[:1]))
    if not head.tensors:
        raise InputError(f"The head of {source.name} is numbered as one more layer. Only mtp.* tensors are grafted.")
    if head.is_in_target:
        return
    if not head.is_modelled:
        raise InputError(f"The head of a {head.target.model_type} is not modelled, so it cannot be shown to fit.")
    if not plain_modules(head) and (not source.config or read_target(source).quantization != head.target.quantization):
        raise InputError(
            f"The head of {source.name} is quantised in another way than {target.name}. Take a 16-bit one."
        )


def graft(head: Head, folder: Path, progress: Progress, link: bool = False) -> Path:
    """With `link`, files that need no change are only linked to, which is safe only in a job's scratch folder."""
    require_graftable(head)
    source, target = head.checkpoint, head.target.checkpoint
    if not link:
        _require_new(folder, [source, target])
    source_folder, target_folder = source.fetch(progress), target.fetch(progress)
    stamps = weight_stamps([source, target])
    require_finite(source, progress, list(head.tensors.values()))
    originals = [
        each / name for each, files in ((source_folder, source), (target_folder, target)) for name in files.weight_files
    ]
    with exporting_to(folder), scratch_in(folder, originals) as scratch:
        weight_map = _write_body(target, target_folder, scratch, link, progress)
        contents = {
            replace(tensor, name=PREFIX + name): stored_pieces(source, source_folder, tensor)
            for name, tensor in head.tensors.items()
        }
        write_tensors(scratch / HEAD_FILE, contents, progress)
        weight_map |= {tensor.name: HEAD_FILE for tensor in contents}
        size_bytes = sum(
            each.size_bytes for each in (*target.tensors, *contents) if not head_name(each.name) or each in contents
        )
        (scratch / INDEX).write_text(json.dumps({"metadata": {"total_size": size_bytes}, "weight_map": weight_map}))
        _write_side_files(head, target_folder, scratch)
        require_unchanged(stamps)
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == CONFIG):  # Without it, nothing loads.
            if not path.is_symlink():
                restrict_to(path, filter(Path.exists, [*originals, target_folder / path.name]))
            path.rename(folder / path.name)
    return folder


def _require_new(folder: Path, sources: list[Checkpoint]) -> None:
    require_outside_store(folder)
    with exporting_to(folder):
        if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - set(scratch_folders(folder))):
            raise InputError(f"{folder} is not a new or empty folder. A graft is a whole model, and replaces nothing.")
    for source in sources:
        if (
            source.config
            and source.files.local_folder
            and folder.resolve().is_relative_to(source.files.local_folder.resolve())
        ):
            raise InputError(f"{folder} is inside the folder of {source.name}, which a graft never changes.")


def _write_body(target: Checkpoint, source: Path, scratch: Path, link: bool, progress: Progress) -> dict[str, str]:
    """The target without any head of its own. Engines read a shard whole, so one with such tensors is rewritten."""
    kept = [(header, [each for each in header.tensors if not head_name(each.name)]) for header in target.headers]
    kept, weight_map = [(header, tensors) for header, tensors in kept if tensors], dict[str, str]()
    for place, (header, tensors) in enumerate(kept, 1):
        path = scratch / f"model-{place:05}-of-{len(kept):05}.safetensors"
        if len(tensors) == len(header.tensors):
            write_weights(source, (header,), path, str, link, progress)
        else:
            write_tensors(path, {each: stored_pieces(target, source, each) for each in tensors}, progress)
        weight_map |= {tensor.name: path.name for tensor in tensors}
    return weight_map


def _write_side_files(head: Head, source: Path, scratch: Path) -> None:
    """The config declares the head, and every quantisation config exempts it."""
    target = head.target.checkpoint
    for name in target.files.sizes:
        if name.endswith(SIDE_SUFFIXES) and ".index." not in name:
            shutil.copyfile(source / name, scratch / name)
    for name in (CONFIG, MODELOPT_CONFIG):
        if (file := target.config if name == CONFIG else read_json_file(target.files, name)) is None:
            continue
        document: dict[str, Any] = json.loads(json.dumps(file.content))
        if name == CONFIG:
            put(document, ("text_config." if "text_config" in document else "") + layers_key(head.target), head.layers)
        for place in ("quantization_config", "text_config.quantization_config", "quantization"):
            if isinstance(settings := find(document, place), dict):
                put(document, place, with_exemption(head, settings))
        (scratch / name).write_text(to_text(document), encoding="utf-8")
