"""Recognise common wrong files, given in place of a checkpoint, by their first bytes."""

CONVERSION = (
    'python -c "import argparse, sys, torch, safetensors.torch as st; '
    "torch.serialization.add_safe_globals([argparse.Namespace]); "
    "find = lambda d: d if any(torch.is_tensor(v) and str(k).endswith('.weight') for k, v in d.items()) "
    "else next(filter(None, (find(v) for v in d.values() if isinstance(v, dict))), None); "
    "weights = find(torch.load(sys.argv[1], map_location='cpu', weights_only=True)); "
    'st.save_file({k: v.clone().contiguous() for k, v in weights.items() if torch.is_tensor(v)}, sys.argv[2])" '
    "FILE.pt model.safetensors"
)
"""It takes the first dictionary of weights at any depth, since trainers nest them beside an optimiser's state."""
PICKLE = (
    "is a pickle checkpoint, which can run code when loaded, so it is never opened here. If you trust it, convert it: "
    + CONVERSION
)
DISTRIBUTED = (
    "is a part of a PyTorch distributed checkpoint, which holds pickles, so it is never opened here. If you trust it, "
    f"convert it: python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER FILE.pt && {CONVERSION}"
)
DISTRIBUTED_SUFFIX = ".distcp"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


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
