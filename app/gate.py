"""One gate in front of everything that the server answers: pages, the WebSocket, uploads, downloads and metrics."""

import hashlib
import secrets
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dflash_core.hosts import address_of, is_loopback

COOKIE_AGE_S = 400 * 24 * 3600  # The longest that browsers allow.
POLICY_VIOLATION = 1008
NEEDS_TOKEN = (
    "Open the link that DFlash Lens printed when it started: it ends in ?token=… The token is also in the file `token` "
    "in its data folder."
)


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


@dataclass(frozen=True)
class Access:
    token: str
    host_names: frozenset[str] = frozenset()
    """Allowed host names. Localhost and IP addresses are always allowed, because DNS rebinding cannot forge them."""
    proxies: frozenset[str] = frozenset()
    """Origins' host[:port] that may differ from the Host header, as behind a reverse proxy."""
    base_path: str = ""


class Gate:
    """Plain ASGI, because Starlette's HTTP middleware never sees a WebSocket."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access
        # Cookies ignore ports, so the name tells two dashboards on one machine apart.
        self.cookie = "dflash_lens_" + hashlib.sha256(access.token.encode()).hexdigest()[:8]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope))
        if answer is None:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        else:
            await answer(scope, receive, send)

    def _answer(self, request: HTTPConnection) -> Response | None:
        """The gate's own response, or None to let the request through."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        name = _host_name(host)
        if not (is_loopback(name) or address_of(name) or name in self.access.host_names):
            return PlainTextResponse("This dashboard does not answer to that host name. See --allow-host.", 403)
        if origin is not None and origin.lower().partition("://")[2] not in (host, *self.access.proxies):
            return PlainTextResponse("Requests from other sites are refused. Behind a proxy, see --allow-host.", 403)
        if request.scope["path"] == f"{self.access.base_path}/_stcore/health":
            return None
        if self._is_token(request.query_params.get("token")):
            return self._sign_in(request)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(self.cookie)) or self._is_token(bearer):
            return None
        return PlainTextResponse(NEEDS_TOKEN, 401)

    def _is_token(self, offered: str | None) -> bool:
        return secrets.compare_digest((offered or "").encode(), self.access.token.encode())

    def _sign_in(self, request: HTTPConnection) -> Response:
        """Move the token from the address into a cookie, so that a copied link does not carry it."""
        query = urlencode([(key, value) for key, value in request.query_params.multi_items() if key != "token"])
        path = "/" + request.scope["path"].lstrip("/\\")
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            self.cookie,
            self.access.token,
            max_age=COOKIE_AGE_S,
            path=self.access.base_path or "/",
            secure=secure,
            httponly=True,
        )
        return response
