"""Adding an upload to the library: making its entry, attaching a later config to its weights, merging duplicates."""

from dflash_core.checkpoint.file_names import is_gguf_name
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.uploaded import open_upload
from dflash_core.errors import InputError
from dflash_core.families.kind import Kind, is_language_models_config, kind_of
from dflash_core.families.reading import require_drafters_config
from dflash_core.formatting import join_truncated
from dflash_core.pair.export_mark import CONFIG
from dflash_core.store import library, uploads
from dflash_core.store.uploads import Upload

TOKENIZER_FILES = ("tokenizer", "chat_template", "generation_config", "special_tokens", "vocab.", "merges.")


def register(upload: Upload, chosen: str | None) -> tuple[Checkpoint, str]:
    """Add an upload whose headers have arrived, and return its checkpoint and a remark for the user.

    `chosen` is the location that is selected now; an uploaded config or tokenizer may be attached to it. An upload that
    is not a checkpoint is deleted.
    """
    try:
        upload, remark = _joined(upload, chosen)
        checkpoint = open_upload(upload.id)
        if not checkpoint.headers and kind_of(checkpoint) is Kind.UNKNOWN:
            require_drafters_config(checkpoint)
    except InputError:
        if library.find_entry(upload.location) is None:
            uploads.delete_upload(upload)
        raise
    library.remember(upload.location, upload.name, kind_of(checkpoint), sum(file.size_bytes for file in upload.files))
    return checkpoint, remark


def keep_once(upload: Upload) -> Upload:
    """Merge a finished upload into an identical one, unless the user has named it. Returns the one that remains."""
    twin, entry = uploads.share_equal_files(upload), library.find_entry(upload.location)
    if twin is None or (entry and (entry.name, entry.note) != (upload.name, "")):
        return upload
    library.merge(upload, into=twin)
    return twin


def _joined(upload: Upload, chosen: str | None) -> tuple[Upload, str]:
    """A config or a tokenizer joins the chosen upload of weights, if that is of its kind and has none."""
    entry = library.find_entry(chosen) if chosen and not upload.weights else None
    if entry is None or not entry.is_upload or not (weights := uploads.upload_at(entry.location)).weights:
        return upload, ""
    if any(is_gguf_name(file.name) for file in weights.files):
        return upload, f"{entry.name} is a GGUF, which holds its own config and tokenizer, so this is a separate entry."
    files = {file.name: upload.whole(number) for number, file in enumerate(upload.files)}
    fits = Kind(entry.kind) is Kind.TARGET
    if not all(name.startswith(TOKENIZER_FILES) for name in files) and (own := open_upload(upload.id)).config:
        fits = is_language_models_config(own.config.content) if fits else _is_a_drafters(own)
        files[CONFIG] = files.pop(own.config.name)
    if not fits:
        return upload, ""
    if taken := [file.name for file in weights.files if file.name in files]:
        return upload, f"{entry.name} has its own {join_truncated(taken)}, so this file is a separate entry."
    uploads.add_files(weights, files)
    if library.find_entry(upload.location) is None:
        library.merge(upload, into=weights)
    return uploads.load_upload(weights.id), f"{join_truncated(list(files))} joined {entry.name}."


def _is_a_drafters(config: Checkpoint) -> bool:
    try:
        require_drafters_config(config)
    except InputError:
        return False
    return True
