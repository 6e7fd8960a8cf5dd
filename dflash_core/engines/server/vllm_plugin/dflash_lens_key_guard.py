"""Middleware that a launched vLLM imports, in its own environment. So it uses only the standard library.

vLLM asks for its key under /v1 alone, which leaves /invocations, /tokenize and /metrics open to every user.
"""

import os
import secrets
from collections.abc import Awaitable, Callable
from typing import Any


class RequireKey:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app, self.expected = app, f"Bearer {os.environ['VLLM_API_KEY']}".encode()

    async def __call__(self, scope: dict[str, Any], receive: object, send: Callable[..., Awaitable[None]]) -> None:
        offered = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or scope["path"] == "/health" or secrets.compare_digest(offered, self.expected):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body"})
