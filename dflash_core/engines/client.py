"""Talking to a running vLLM or SGLang. Redirects are never followed."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families

from dflash_core.engines.dialects import DIALECTS, Counters
from dflash_core.errors import RunError
from dflash_core.hosts import is_loopback
from dflash_core.measure.records import Acceptance, Record, Variant
from dflash_core.measure.request import BenchRequest

CONNECT_TIMEOUT_S = 10
QUESTION_TIMEOUT_S = 30


class ServerClient:
    def __init__(self, url: str, request: BenchRequest, api_key: str | None = None) -> None:
        self.url, self.request, self.dialect, self._api_key = url, request, DIALECTS[request.engine], api_key
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(request.timeout_s, connect=CONNECT_TIMEOUT_S),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=max(request.concurrencies)),
            trust_env=not is_loopback(urlsplit(url).hostname or ""),
        )
        with self._talking():
            self.model = str(self._checked(self.http.get("/v1/models")).json()["data"][0]["id"])

    def version(self) -> str:
        with suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
            return str(self.http.get(self.dialect.version_path, timeout=QUESTION_TIMEOUT_S).json()["version"])[:40]
        return "of unknown version"

    def counters(self) -> Counters | None:
        """Summed over engines and models. None where the server offers no metrics."""
        totals: Counter[tuple[str, int | None]] = Counter()
        with suppress(httpx.HTTPError, ValueError):
            text = self.http.get("/metrics", timeout=QUESTION_TIMEOUT_S).raise_for_status().text
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    if sample.name.startswith(("vllm:", "sglang:")) and sample.name.endswith("_total"):
                        position = sample.labels.get("position")
                        totals[sample.name, None if position is None else int(position)] += int(sample.value)
            return totals
        return None

    def complete(self, index: int, variant: Variant, limit: int) -> Record:
        """Stream one answer. Tokens are counted by the server's usage, since a chunk can hold several."""
        text, usage, acceptance, first = "", None, None, None
        token_ids: list[int] = []
        started = time.perf_counter()
        with (
            self._talking(),
            self.http.stream("POST", "/v1/chat/completions", json=self._body(index, limit)) as response,
        ):
            for event in self._events(self._checked(response)):
                for choice in event.get("choices") or ():
                    delta = choice.get("delta") or {}
                    text += (delta.get("reasoning") or delta.get("reasoning_content") or "") + (
                        delta.get("content") or ""
                    )
                    token_ids += choice.get("token_ids") or []
                if first is None and (text or token_ids):
                    first = time.perf_counter()
                usage, acceptance = event.get("usage") or usage, self.dialect.acceptance(event) or acceptance
            ended = time.perf_counter()
            if usage is None:
                raise RunError(f"{self.url} reported no token usage, so its tokens cannot be counted.")
            return Record(
                variant=variant,
                prompt=index,
                category=self.request.prompts[index].category,
                prompt_tokens=usage["prompt_tokens"],
                new_tokens=usage["completion_tokens"],
                token_ids=token_ids or None,
                spans=[(text, False)],
                started_s=started,
                ttft_s=(first or ended) - started,
                total_s=ended - started,
                acceptance=_within(acceptance, usage["completion_tokens"]) if acceptance else None,
            )

    def _body(self, index: int, limit: int) -> dict[str, Any]:
        """Sampling is spelt out whole, or the model's own generation config would fill the gaps."""
        sampling, thinking = self.request.sampling.for_prompt(index), self.request.thinking
        return {
            "model": self.model,
            "messages": self.request.prompts[index].messages,
            "max_tokens": limit,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "repetition_penalty": 1.0,
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_salt": secrets.token_hex(16),  # No earlier request's prefix can be reused.
            **({"seed": sampling.seed} if sampling.temperature else {}),
            **({} if thinking is None else {"chat_template_kwargs": {"enable_thinking": thinking}}),
            **self.dialect.request_fields(sampling.top_k),
        }

    def _events(self, response: httpx.Response) -> Iterator[dict[str, Any]]:
        """Split on bytes: answers may hold characters that `iter_lines` takes for line ends."""
        rest, is_done = b"", False
        for piece in response.iter_bytes():
            *lines, rest = (rest + piece).split(b"\n")
            for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                is_done = is_done or data == b"[DONE]"
                event = {} if is_done else json.loads(data)
                if event.get("error") or event.get("object") == "error":
                    raise RunError(f"{self.url} sent an error in the middle of an answer: {self._reason(event)}")
                yield event
        if not is_done:
            raise RunError(f"{self.url} ended an answer before it was complete. Has the server died?")

    def _checked(self, response: httpx.Response) -> httpx.Response:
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
            body = response.read()
            try:
                reason = self._reason(json.loads(body))
            except (ValueError, AttributeError):
                reason = self._reason({"message": body.decode(errors="replace")})
            raise RunError(f"{self.url} answered {status}: {reason}")
        return response

    def _reason(self, body: dict[str, Any]) -> str:
        """vLLM nests its errors and SGLang does not. Either may quote the key."""
        error = body.get("error") or body
        reason = str(error.get("message", error) if isinstance(error, dict) else error)
        return (reason.replace(self._api_key, "[API key]") if self._api_key else reason)[:400]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise RunError(f"Nothing answers at {self.url} ({error or 'timed out'}). Is the server running?") from None
        except httpx.TimeoutException:
            raise RunError(f"{self.url} stalled: it sent nothing for {self.request.timeout_s:g} s.") from None
        except httpx.HTTPError:
            raise RunError(f"{self.url} dropped the connection in the middle of an answer. Has it died?") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RunError(f"{self.url} does not answer as {self.request.engine.label} does. Check the URL.") from None


def _within(acceptance: Acceptance, new_tokens: int) -> Acceptance:
    """Servers count drafts accepted past a stop token or the limit. The other engines do not, so they are left out."""
    excess = 1 + acceptance.steps + acceptance.accepted - new_tokens
    if not 0 < excess <= min(acceptance.accepted, len(acceptance.survived)):
        return acceptance
    if acceptance.by_step and excess <= acceptance.by_step[-1]:
        steps = [*acceptance.by_step[:-1], acceptance.by_step[-1] - excess]
        return Acceptance.of_steps(steps, acceptance.drafted, len(acceptance.survived))
    return acceptance.model_copy(update={"accepted": acceptance.accepted - excess})
