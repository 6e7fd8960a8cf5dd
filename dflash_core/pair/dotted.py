"""Keys of nested JSON objects, addressed as `outer.inner`."""

from typing import Any


def find(document: dict[str, Any], path: str) -> Any:
    """The value, or None if the path leads nowhere."""
    node: Any = document
    for key in path.split("."):
        node = node.get(key) if isinstance(node, dict) else None
    return node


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
