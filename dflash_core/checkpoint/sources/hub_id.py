"""What names a model on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_ID = re.compile(rf"{_REPO}(?:@(?P<revision>[^\s:]+))?(?::(?P<path>.+?))?/?", re.ASCII)
_URL = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/{_REPO}"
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
    """`owner/name[@revision][:path]`, or a page or download link of huggingface.co."""
    match = _URL.fullmatch(text) or _ID.fullmatch(text)
    if not match or match["repo"].endswith((".safetensors", ".json", ".bin", ".pt", ".gguf")):
        return None
    path = unquote(match["path"] or "")
    if ".." in path.split("/") or path.startswith("/"):
        return None
    return HubId(match["repo"], unquote(match["revision"] or "") or None, path)


def parse_data_set_id(text: str) -> HubId | None:
    """As `parse_hub_id`, for a data set. `data/prompts.jsonl` is a mistyped path, and no id."""
    found = parse_hub_id(re.sub(r"^hf://datasets/|(?<=\.co/)datasets/", "", text))
    is_file = found and found.repo.lower().endswith((".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".parquet", ".gz"))
    return None if is_file else found
