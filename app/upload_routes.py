"""The HTTP side of uploads. Streamlit protects none of an app's own routes, so each demands the page's token."""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from dflash_core.checkpoint.header import MAX_HEADER_BYTES
from dflash_core.checkpoint.uploaded import choose_files, open_upload
from dflash_core.errors import InputError
from dflash_core.pair.kind import kind_of
from dflash_core.store import library, uploads
from dflash_core.store.home import data_folder
from dflash_core.store.uploads import Upload

TOKEN_HEADER = "x-upload-token"
MAX_MANIFEST_BYTES = 5_000_000


class Offer(BaseModel):
    path: str = Field(min_length=1, max_length=4096)
    size: int = Field(ge=0, lt=2**53)
    fingerprint: str = Field(max_length=200)


OFFERS = TypeAdapter[list[Offer]](Annotated[list[Offer], Field(min_length=1, max_length=20_000)])
CHECKSUMS = TypeAdapter(dict[int, list[int]])


def upload_token() -> str:
    """Kept in the data folder, so that a transfer carries on across a restart of the server."""
    path = data_folder("uploads") / "token"
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(secrets.token_urlsafe(24))
    return path.read_text()


def _begin(body: bytes) -> dict[str, Any]:
    name, chosen = choose_files([(offer.path, offer.size, offer.fingerprint) for offer in OFFERS.validate_json(body)])
    upload = uploads.begin_upload(name, tuple(chosen.values()))
    files = [{"place": place, "weights": file.is_weights} for place, file in chosen.items()]
    return {"id": upload.id, "name": name, "chunkBytes": uploads.CHUNK_BYTES, "files": files}


def _register(upload: Upload, _body: bytes) -> dict[str, Any]:
    """The headers are in. What is not a checkpoint is removed again, unless weights of it were already sent."""
    try:
        checkpoint = open_upload(upload.id)
    except InputError:
        if library.find_entry(upload.location) is None:
            uploads.delete_upload(upload)
        raise
    library.remember(upload.location, upload.name, kind_of(checkpoint), sum(file.size_bytes for file in upload.files))
    return {"location": upload.location}


def _reserve(upload: Upload, _body: bytes) -> dict[str, Any]:
    uploads.reserve(upload, upload.weights)
    return {"whole": upload.is_whole, "received": {number: upload.received_bytes(number) for number in upload.weights}}


def _cancel(upload: Upload, _body: bytes) -> None:
    uploads.discard_parts(upload)


def _finish(upload: Upload, body: bytes) -> None:
    uploads.finish(upload, CHECKSUMS.validate_json(body))


def _put_head(upload: Upload, body: bytes, number: int) -> None:
    uploads.write_head(upload, number, body)


def _get_chunk(upload: Upload, _body: bytes, number: int, chunk: int) -> dict[str, Any]:
    return {"checksum": uploads.chunk_checksum(upload, number, chunk)}


def _put_chunk(upload: Upload, body: bytes, number: int, chunk: int) -> dict[str, Any]:
    return {"checksum": uploads.write_chunk(upload, number, chunk, body)}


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
        except InputError as error:
            return JSONResponse({"error": str(error)}, 422)

    return endpoint


def upload_routes(base_path: str = "") -> list[Route]:
    table: list[tuple[str, str, Callable[..., Any], int]] = [
        ("POST", "", _begin, MAX_MANIFEST_BYTES),
        ("PUT", "/{upload_id}/{number:int}/head", _put_head, 8 + MAX_HEADER_BYTES),
        ("POST", "/{upload_id}/register", _register, 0),
        ("POST", "/{upload_id}/reserve", _reserve, 0),
        ("GET", "/{upload_id}/{number:int}/{chunk:int}", _get_chunk, 0),
        ("PUT", "/{upload_id}/{number:int}/{chunk:int}", _put_chunk, uploads.CHUNK_BYTES),
        ("POST", "/{upload_id}/finish", _finish, MAX_MANIFEST_BYTES),
        ("POST", "/{upload_id}/cancel", _cancel, 0),
    ]
    return [
        Route(f"{base_path}/api/uploads{path}", _endpoint(action, limit), methods=[method])
        for method, path, action, limit in table
    ]
