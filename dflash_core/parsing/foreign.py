"""Recognise common wrong files, given in place of a checkpoint, by their first bytes."""

from dflash_core.errors import InputError, PickleError

ZIP_MAGIC = b"PK\x03\x04"


def refuse_wrong_file(start: bytes, name: str) -> None:
    """Raise InputError if a file's first bytes show it to be one of these."""
    if start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise PickleError(
            f"{name} is a plain pickle, as torch wrote before 1.6, so its tensors cannot be listed. Save it again: "
            'python -c "import torch; '
            "torch.save(torch.load('FILE', map_location='cpu', weights_only=True), 'model.pt')\""
        )
    if cause := _cause(start):
        raise InputError(f"{name} {cause}")


def _cause(start: bytes) -> str | None:
    """The rest of a sentence that begins with the file's name, or None if these bytes say nothing."""
    words = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "is empty (0 bytes). Its download or save did not finish: fetch it again."
    if words.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull` in that repository."
    if words.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        return (
            "is a saved web page (HTML), probably an error or login page. "
            "Download it again from the /resolve/ link, logged in if the model is gated."
        )
    if start.startswith(b"GGUF"):
        return "is a GGUF file, llama.cpp's format. To open it as a model, give it a name that ends in .gguf."
    if start.startswith(ZIP_MAGIC) and b".pkl" in start:
        return "is a file of torch.save. To open it as a model, give it a name that ends in .pt."
    if start.startswith(ZIP_MAGIC):
        return "is a zip archive. Unpack it first."
    if start.startswith(b"\x1f\x8b"):
        return "is a gzip archive. Unpack it first."
    return None
