"""HTTP to a running server, with its failures as plain messages. Redirects are never followed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2

from dflash_core.engines.server.retries import TryAgainError
from dflash_core.errors import RunError
from dflash_core.formatting import human_bytes
from dflash_core.hosts import is_loopback

CONNECT_TIMEOUT_S = 10
MAX_ANSWER_BYTES = 500_000_000


class Connection:
    def __init__(self, url: str, label: str, api_key: str, timeout_s: float, kept_open: int = 0) -> None:
        """`label` is the engine's. `kept_open` is how many connections are reused."""
        self.url, self.label, self._api_key = url, label, api_key
        self.http = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx2.Timeout(timeout_s, connect=CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=kept_open),
            trust_env=not is_loopback(urlsplit(url).hostname or ""),
        )

    def pieces(self, response: httpx2.Response) -> Iterator[bytes]:
        size_bytes = 0
        for piece in response.iter_bytes():
            if (size_bytes := size_bytes + len(piece)) > MAX_ANSWER_BYTES:
                raise RunError(f"{self.url} sent an answer of over {human_bytes(MAX_ANSWER_BYTES)}.")
            yield piece

    def read_body(self, response: httpx2.Response) -> bytes:
        return b"".join(self.pieces(response))

    def checked(self, response: httpx2.Response) -> httpx2.Response:
        status = response.status_code
        if status in (401, 403):
            raise RunError(
                f"{self.url} answered {status}: it {'refused the' if self._api_key else 'needs an'} API key."
            )
        if 300 <= status < 400:
            raise RunError(
                f"{self.url} answered with a redirect ({status}), which is not followed. Give the final URL."
            )
        if status >= 400:
            body = self.read_body(response)
            try:
                reason = self.reason(json.loads(body))
            except (ValueError, AttributeError):
                reason = self.reason({"message": body.decode(errors="replace")})
            if status in (408, 429) or status >= 500:
                raise TryAgainError(f"{self.url} answered {status}: {reason}", response.headers.get("retry-after", ""))
            raise RunError(f"{self.url} answered {status}: {reason}")
        return response

    def reason(self, body: dict[str, Any]) -> str:
        """The message in an error body, without the API key. vLLM nests its errors and SGLang does not."""
        error = body.get("error") or body
        reason = str(error.get("message", error) if isinstance(error, dict) else error)
        return (reason.replace(self._api_key, "[API key]") if self._api_key else reason)[:400]

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise RunError(_connection_failure(self.url, str(error))) from None
        except httpx2.TimeoutException as error:
            allowed_s = error.request.extensions["timeout"]["read"]
            raise RunError(f"{self.url} stalled: it sent nothing for {allowed_s:g} s.") from None
        except httpx2.HTTPError:
            raise RunError(f"{self.url} dropped the connection in the middle of an answer. Has it died?") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RunError(f"{self.url} does not answer as {self.label} does. Check the URL.") from None


def _connection_failure(url: str, error: str) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in error:
        return f"The certificate of {url} is not trusted ({error}). Set SSL_CERT_FILE to its authority's certificate."
    if "SSL" in error or "handshake" in error:
        plain = url.replace("https://", "http://", 1)
        return f"{url} does not speak https: the TLS handshake failed. If it serves plain http, give {plain}."
    return f"Nothing answers at {url} ({error or 'timed out'}). Is the server running?"
