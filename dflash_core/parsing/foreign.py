"""Recognise common wrong files, given in place of a checkpoint, by their first bytes."""

PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
PICKLE = (
    "is a pickle checkpoint, which can run code when loaded, so it is never opened here. If you trust it, convert it: "
    "safetensors.torch.save_file(torch.load(FILE, weights_only=True), 'model.safetensors')"
)


def wrong_file_cause(start: bytes) -> str | None:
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
    if start.startswith(b"PK\x03\x04"):
        return PICKLE if b".pkl" in start else "is a zip archive. Unpack it first."
    if start[0] == 0x80 and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return PICKLE
    if start.startswith(b"\x1f\x8b"):
        return "is a gzip archive. Unpack it first."
    return None
