"""Downloads that are too large to pass through a page, such as an exported GGUF. They are streamed from the disk."""

import hashlib
import threading
from pathlib import Path

from cachetools import LRUCache
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from dflash_core.store.file_stamp import FileStamp, file_stamp

PATH = "api/files"
KEPT_LINKS = 1000

_offered: LRUCache[str, tuple[Path, FileStamp | None, str]] = LRUCache(KEPT_LINKS)
_lock = threading.Lock()


def link_to_file(path: Path, name: str) -> str:
    """A route that gives this file as it is now, saved as `name`. Only what a page has offered can be fetched."""
    offer = (path, file_stamp(path), name)
    key = hashlib.sha256(repr(offer).encode()).hexdigest()[:32]
    with _lock:
        _offered[key] = offer
    return f"{PATH}/{key}"


def _send(request: Request) -> Response:
    with _lock:
        offer = _offered.get(request.path_params["key"])
    if offer is None or file_stamp(offer[0]) != offer[1]:
        return PlainTextResponse("That file has changed, or the dashboard was restarted. Reload the page.", 410)
    return FileResponse(offer[0], media_type="application/octet-stream", filename=offer[2])


def file_route(base_path: str) -> Route:
    return Route(f"{base_path}/{PATH}/{{key}}", _send)
