"""What names a model on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_ID = re.compile(rf"{_REPO}(?:@(?P<revision>[^\s:]+))?(?::(?P<path>.+?))?/?", re.ASCII)
_HOST = r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/"
_COMMAND = re.compile(r"^(ollama (run|pull) |(llama-\w+ )?(-hf[rd]?|--hf-repo(-draft)?) )")
_HF_PATH = re.compile(r"hf://(?:models/)?([^/]+/[^/]+)/?(.*)")
_URL = re.compile(
    rf"{_HOST}{_REPO}"
    r"(?:/(?:tree|blob|resolve|raw|commit)/(?P<revision>refs/pr/\d+|[^/?#]+)(?:/(?P<path>[^?#]*?))?)?/?(?:[?#].*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubId:
    repo: str
    revision: str | None = None
    path: str = ""
    """A folder or file inside the repository."""

    def __str__(self) -> str:
        return self.repo + (f"@{self.revision}" if self.revision else "") + (f":{self.path}" if self.path else "")


def parse_hub_id(text: str) -> HubId | None:
    """`owner/name[@revision][:path]`, a link of huggingface.co, or the spellings of llama.cpp and Ollama."""
    text = _COMMAND.sub("", text)
    if inside := _HF_PATH.fullmatch(text):
        text = f"{inside[1]}:{inside[2]}" if inside[2] else inside[1]
    text = re.sub(
        r"(/tree/[^/?#]+)?/?\?(.*&)?show_file_info=([^&#]+).*", lambda m: f"{m[1] or '/tree/main'}/{m[3]}", text
    )
    match = _URL.fullmatch(text) or _ID.fullmatch(re.sub(rf"^{_HOST}", "", text).removesuffix(":latest"))
    if not match or match["repo"].endswith((".safetensors", ".json", ".bin", ".pt", ".gguf")):
        return None
    path = unquote(match["path"] or "")
    if ".." in path.split("/") or path.startswith("/"):
        return None
    return HubId(match["repo"], unquote(match["revision"] or "") or None, path)


def public_name(location: str | None) -> str | None:
    """A checkpoint's location, if that means the same on every machine: a Hub id or an example."""
    return location if location and (location.startswith("example:") or parse_hub_id(location)) else None


def parse_data_set_id(text: str) -> HubId | None:
    """As `parse_hub_id`, for a data set. `data/prompts.jsonl` is a mistyped path, and no id."""
    if viewed := re.fullmatch(rf"{_HOST}datasets/([^/]+/[^/]+)/viewer(/[^?#]*)?([?#].*)?", text):
        subset_and_split = [part for part in (viewed[2] or "").split("/") if part not in ("", "default")]
        text = f"{viewed[1]}:{'/'.join(subset_and_split)}".rstrip(":")
    found = parse_hub_id(re.sub(r"(?<=^hf://)datasets/|(?<=\.co/)datasets/", "", text))
    is_file = found and found.repo.lower().endswith((".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".parquet", ".gz"))
    return None if is_file else found
