"""Keys of nested JSON objects, addressed as `outer.inner`."""

import json
from typing import Any


def find(document: dict[str, Any], path: str) -> Any:
    """The value, or None if the path leads nowhere."""
    node: Any = document
    for key in path.split("."):
        node = node.get(key) if isinstance(node, dict) else None
    return node


def has(document: dict[str, Any], path: str) -> bool:
    """True if the key is present, even if its value is null."""
    parent, _, last = path.rpartition(".")
    node = find(document, parent) if parent else document
    return isinstance(node, dict) and last in node


def put(document: dict[str, Any], path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for key in parents:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[last] = value


def drop(document: dict[str, Any], path: str) -> None:
    parent, _, last = path.rpartition(".")
    node = find(document, parent) if parent else document
    if isinstance(node, dict):
        node.pop(last, None)


def with_edits(current: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """`current` with what changed from `before` to `after`, key by key."""
    merged = {key: value for key, value in after.items() if key in current or key not in before or before[key] != value}
    for key, value in current.items():
        if key not in before:
            merged.setdefault(key, value)
        elif key in after and all(isinstance(each, dict) for each in (value, before[key], after[key])):
            merged[key] = with_edits(value, before[key], after[key])
        elif key in after and json.dumps(after[key]) == json.dumps(before[key]):
            merged[key] = value
    return merged
