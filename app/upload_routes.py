"""The HTTP side of uploads. Streamlit protects none of an app's own routes, so each demands the page's token."""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from dflash_core.checkpoint.formats.gguf import ends_inside_header
from dflash_core.checkpoint.formats.safetensors import MAX_HEADER_BYTES
from dflash_core.checkpoint.gguf_roles import method_in_name
from dflash_core.checkpoint.sources.offers import Offer, checkpoints_in
from dflash_core.errors import LensError
from dflash_core.file_modes import write_privately
from dflash_core.pair import arrivals
from dflash_core.store import receiving, uploads
from dflash_core.store.home import data_folder
from dflash_core.store.uploads import Upload

TOKEN_HEADER = "x-upload-token"
MAX_MANIFEST_BYTES = 5_000_000


OFFERS = TypeAdapter[list[Offer]](Annotated[list[Offer], Field(min_length=1, max_length=20_000)])
CHECKSUMS = TypeAdapter(dict[int, list[int]])


def upload_token() -> str:
    """Kept in the data folder, so that a transfer carries on across a restart of the server."""
    path = data_folder("uploads") / "token"
    if not path.exists() or not path.stat().st_size:
        write_privately(path, secrets.token_urlsafe(24))
    return path.read_text()


def _begin(body: bytes) -> dict[str, Any]:
    """Start the uploads. The answer describes the checkpoint to open, with any further ones under `others`."""
    offered, left_out = checkpoints_in(OFFERS.validate_json(body))
    receiving.expire_parts()
    plans = [
        {
            "id": receiving.begin_upload(each.name, tuple(each.files.values())).id,
            "name": each.name,
            "hasHeaders": each.has_headers,
            "isNamedAsDrafter": any(method_in_name(file.name) for file in each.files.values() if file.is_weights),
            "files": [{"place": place, "weights": file.is_weights} for place, file in each.files.items()],
        }
        for each in offered
    ]
    return plans[-1] | {"chunkBytes": receiving.CHUNK_BYTES, "others": plans[:-1], "leftOut": left_out}


def _register(upload: Upload, body: bytes) -> dict[str, Any]:
    """The body may hold the location that is chosen now."""
    checkpoint, remark = arrivals.register(upload, body.decode(errors="replace") or None)
    return {"location": checkpoint.location, "remark": remark, "damage": checkpoint.damage}


def _reserve(upload: Upload, _body: bytes) -> dict[str, Any]:
    receiving.reserve(upload, upload.weights)
    return {"whole": upload.is_whole, "received": {number: upload.received_bytes(number) for number in upload.weights}}


def _cancel(upload: Upload, _body: bytes) -> None:
    receiving.discard_parts(upload)


def _finish(upload: Upload, body: bytes) -> dict[str, Any]:
    receiving.finish(upload, CHECKSUMS.validate_json(body))
    return {"known": upload.is_whole and arrivals.keep_once(upload) != upload}


def _put_head(upload: Upload, body: bytes, number: int) -> dict[str, Any]:
    """Answers `more`, and stores nothing, if the header goes on past these bytes."""
    if number in upload.weights and ends_inside_header(body, upload.files[number].size_bytes):
        return {"more": True}
    receiving.write_head(upload, number, body)
    return {}


def _get_chunk(upload: Upload, _body: bytes, number: int, chunk: int) -> dict[str, Any]:
    return {"checksum": receiving.chunk_checksum(upload, number, chunk)}


def _put_chunk(upload: Upload, body: bytes, number: int, chunk: int) -> dict[str, Any]:
    return {"checksum": receiving.write_chunk(upload, number, chunk, body)}


def _endpoint(action: Callable[..., Any], limit_bytes: int) -> Callable[[Request], Awaitable[JSONResponse]]:
    def act(body: bytes, upload_id: str | None = None, **numbers: int) -> Any:
        return action(body) if upload_id is None else action(uploads.load_upload(upload_id), body, **numbers)

    async def endpoint(request: Request) -> JSONResponse:
        if not secrets.compare_digest(request.headers.get(TOKEN_HEADER, "").encode(), upload_token().encode()):
            return JSONResponse({"error": "This request lacks the upload token. Reload the page."}, 403)
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                if len(body) > limit_bytes:
                    return JSONResponse({"error": "That request is larger than any upload sends."}, 413)
            return JSONResponse(await run_in_threadpool(partial(act, bytes(body), **request.path_params)) or {})
        except (ClientDisconnect, ValidationError):
            return JSONResponse({"error": "That request is incomplete or malformed."}, 400)
        except LensError as error:
            return JSONResponse({"error": str(error)}, 422)

    return endpoint


def upload_routes(base_path: str = "") -> list[Route]:
    table: list[tuple[str, str, Callable[..., Any], int]] = [
        ("POST", "", _begin, MAX_MANIFEST_BYTES),
        ("PUT", "/{upload_id}/{number:int}/head", _put_head, 8 + MAX_HEADER_BYTES),
        ("POST", "/{upload_id}/register", _register, MAX_MANIFEST_BYTES),
        ("POST", "/{upload_id}/reserve", _reserve, 0),
        ("GET", "/{upload_id}/{number:int}/{chunk:int}", _get_chunk, 0),
        ("PUT", "/{upload_id}/{number:int}/{chunk:int}", _put_chunk, receiving.CHUNK_BYTES),
        ("POST", "/{upload_id}/finish", _finish, MAX_MANIFEST_BYTES),
        ("POST", "/{upload_id}/cancel", _cancel, 0),
    ]
    return [
        Route(f"{base_path}/api/uploads{path}", _endpoint(action, limit), methods=[method])
        for method, path, action, limit in table
    ]
