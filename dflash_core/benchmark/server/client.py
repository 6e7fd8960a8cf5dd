"""Sending a benchmark's requests to a running server, and reading its answers and counters."""

import json
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.server.failures import SilenceNotice, UselessAnswerError
from dflash_core.engines.server.acceptance import IMPOSSIBLE, Counters, is_plausible
from dflash_core.engines.server.connection import CONNECT_TIMEOUT_S, MAX_ANSWER_BYTES, Connection
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.engines.server.retries import retried
from dflash_core.errors import RunError
from dflash_core.formatting import format_value
from dflash_core.prompts.prompt import Prompt
from dflash_core.runs.records import Acceptance, Record, Variant
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import GREEDY, Sampling

GET_TIMEOUT_S = 30
SPARE_TOKENS = 16


@dataclass
class _Stream:
    """An answer as it arrives."""

    last_token_at: float
    """When the last token arrived, or at first when the request was sent."""
    text: str = ""
    content: str = ""
    """The text without reasoning and tool calls."""
    token_ids: list[int] = field(default_factory=list)
    chunks: int = 0
    first_token: float | None = None
    finish_reason: str | None = None
    usage: dict[str, int] | None = None
    acceptance: Acceptance | None = None


class ServerClient(Connection):
    def __init__(
        self, engine: ServerEngine, url: str, request: BenchRequest, reporter: Reporter, api_key: str = ""
    ) -> None:
        kept_open = max(request.concurrencies) if engine.keeps_connections else 0
        super().__init__(url, engine.label, api_key, request.timeout_s, kept_open)
        self.request, self.engine = request, engine
        self.reporter, self.silence = reporter, SilenceNotice(url, request.timeout_s, reporter)
        self.model = retried(self._model, reporter)

    def _model(self) -> str:
        with self.translating_errors():
            return str(json.loads(self._get("/v1/models"))["data"][0]["id"])

    def _get(self, path: str) -> bytes:
        timeout = httpx2.Timeout(min(GET_TIMEOUT_S, self.request.timeout_s), connect=CONNECT_TIMEOUT_S)
        with self.silence.waiting(), self.http.stream("GET", path, timeout=timeout) as response:
            return self.read_body(self.checked(response))

    def _described_at(self, path: str | None) -> dict[str, Any]:
        """Empty if the server does not say."""
        with suppress(httpx2.HTTPError, RunError, ValueError, TypeError):
            return dict(json.loads(self._get(path))) if path else {}
        return {}

    def version(self) -> str:
        return str(self._described_at(self.engine.version_path).get(self.engine.version_key, "of unknown version"))[:40]

    def chat_template(self) -> str:
        return str(self._described_at(self.engine.template_path).get("chat_template") or "")

    def running_method(self) -> str | None:
        return self.engine.running_method(self._described_at(self.engine.version_path))

    def forget_answers(self) -> None:
        with self.translating_errors(), self.http.stream("POST", self.engine.forgetting_path) as response:
            try:
                self.checked(response)
            except RunError as error:
                raise RunError(f"Its lookup would know these answers, and could not be cleared: {error}") from None

    def counters(self) -> Counters | None:
        """The Prometheus counters, summed over engines and models. None if the server offers no metrics."""
        totals: Counter[tuple[str, int | None]] = Counter()
        with suppress(httpx2.HTTPError, RunError, ValueError, OverflowError):
            for family in text_string_to_metric_families(self._get("/metrics").decode()):
                for sample in family.samples:
                    if sample.name.endswith("_total"):
                        position = sample.labels.get("position")
                        totals[sample.name, None if position is None else int(position)] += int(sample.value)
            return totals
        return None

    def greedy_text(self, prompt: Prompt) -> str:
        """An answer for the history of a later turn, which leaves any reasoning out."""
        body = self._body(prompt, GREEDY, self.request.max_new_tokens)
        answer = _Stream(time.perf_counter())
        with self.translating_errors(), self.silence.waiting():
            self._stream(body, answer)
        return answer.content

    def _stream(self, body: dict[str, Any], answer: _Stream) -> None:
        with self.http.stream("POST", "/v1/chat/completions", json=body) as response:
            for event in self._events(self.checked(response), answer):
                self._add_event(event, answer)
                if max(answer.chunks, len(answer.token_ids)) > _most_tokens(limit := body["max_tokens"]):
                    raise RunError(f"{self.url} ignores max_tokens: it went on far past the {limit:,} asked for.")

    def complete(self, index: int, variant: Variant, limit: int) -> Record:
        """Stream one answer. Tokens are counted by the server's usage, since a chunk can hold several."""
        started = time.perf_counter()
        answer = _Stream(started)
        with self.translating_errors(), self.silence.waiting():
            self._stream(
                self._body(self.request.prompts[index], self.request.sampling.for_prompt(index), limit), answer
            )
            ended = time.perf_counter()
            usage = self._usage(answer, _most_tokens(limit))
            return Record(
                variant=variant,
                prompt=index,
                category=self.request.prompts[index].category,
                prompt_tokens=usage["prompt_tokens"],
                new_tokens=usage["completion_tokens"],
                token_ids=answer.token_ids or None,
                spans=[(answer.text, False)],
                started_s=started,
                ttft_s=(answer.first_token or ended) - started,
                total_s=ended - started,
                acceptance=self._acceptance(answer.acceptance, usage["completion_tokens"]),
            )

    def _acceptance(self, stated: Acceptance | None, tokens: int) -> Acceptance | None:
        if stated and not is_plausible(stated, tokens, requests=1):
            self.reporter.note(f"{self.url} gave {IMPOSSIBLE} with some answers. Only their timings are used.")
            return None
        return stated and _without_overrun(stated, tokens)

    def _add_event(self, event: dict[str, Any], answer: _Stream) -> None:
        for choice in event.get("choices") or ():
            delta, token_ids = choice.get("delta") or {}, choice.get("token_ids") or []
            text = (delta.get("reasoning") or delta.get("reasoning_content") or "") + (delta.get("content") or "")
            calls = (call.get("function") or {} for call in delta.get("tool_calls") or ())
            text += "".join((call.get("name") or "") + (call.get("arguments") or "") for call in calls)
            answer.content += delta.get("content") or ""
            answer.finish_reason = choice.get("finish_reason") or answer.finish_reason
            if text or token_ids:
                answer.text += text
                answer.token_ids += token_ids
                answer.chunks, answer.last_token_at = answer.chunks + 1, time.perf_counter()
                answer.first_token = answer.first_token or answer.last_token_at
                self.silence.token_arrived()
        answer.usage = event.get("usage") or answer.usage
        answer.acceptance = self.engine.acceptance(event) or answer.acceptance

    def _usage(self, answer: _Stream, most: int) -> dict[str, int]:
        """The answer's token usage. Raises for an answer that must not count as a result."""
        tokens = (answer.usage or {}).get("completion_tokens") or 0
        if answer.finish_reason in ("abort", "error"):
            raise UselessAnswerError(f"{self.url} cut an answer off (finish_reason: {answer.finish_reason}).", tokens)
        if not answer.text and len(answer.token_ids) <= 1:  # That one is the stop token.
            raise UselessAnswerError(f"{self.url} gave an empty answer.", tokens)
        if answer.usage is None:
            raise RunError(f"{self.url} reported no token usage, so its tokens cannot be counted.")
        if not 0 < tokens <= most or answer.usage["prompt_tokens"] < 0:
            raise UselessAnswerError(f"{self.url} reported an impossible usage: {format_value(answer.usage)}.")
        return answer.usage

    def _body(self, prompt: Prompt, sampling: Sampling, limit: int) -> dict[str, Any]:
        """Every sampling setting is sent, because the server takes missing ones from the model's generation config."""
        options, effort = self.request.template_options, self.request.reasoning_effort
        return {
            "model": self.model,
            "messages": prompt.messages,
            **(self.engine.tool_fields(prompt.tools) if prompt.tools else {}),
            "max_tokens": limit,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "repetition_penalty": 1.0,
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_salt": secrets.token_hex(16),  # No earlier request's prefix can be reused.
            **({"seed": sampling.seed} if sampling.temperature else {}),
            **({"chat_template_kwargs": options} if options else {}),
            **({"reasoning_effort": effort} if effort else {}),  # For gpt-oss, vLLM uses no template and reads this.
            **self.engine.request_fields(sampling.top_k),
        }

    def _timely_pieces(self, response: httpx2.Response, answer: _Stream) -> Iterator[bytes]:
        """Yield the body's bytes. Pings reset the connection's timeout, so time is counted from the last token here."""
        for piece in self.pieces(response):
            if time.perf_counter() - answer.last_token_at > self.request.timeout_s:
                raise RunError(f"{self.url} stalled: it sent no token for {self.request.timeout_s:g} s.")
            yield piece

    def read_body(self, response: httpx2.Response) -> bytes:
        return b"".join(self._timely_pieces(response, _Stream(time.perf_counter())))

    def _events(self, response: httpx2.Response, answer: _Stream) -> Iterator[dict[str, Any]]:
        # The parser hides pings, so its bytes go through `_timely_pieces`, which notices a stream of nothing else.
        headers, pieces = {"content-type": "text/event-stream"}, self._timely_pieces(response, answer)
        watched = httpx2.Response(200, headers=headers, content=pieces, request=response.request)
        for message in httpx2.EventSource(watched, max_event_size=MAX_ANSWER_BYTES):
            if message.data.strip() == "[DONE]":
                next(pieces, None)  # A connection is reused only if its answer was read to the end.
                return
            event = json.loads(message.data or "{}")
            if event.get("error") or event.get("object") == "error":
                raise RunError(f"{self.url} sent an error in the middle of an answer: {self.reason(event)}")
            yield event
        raise RunError(f"{self.url} ended an answer before it was complete. Has the server died?")


def _most_tokens(limit: int) -> int:
    return limit + limit // 4 + SPARE_TOKENS


def _without_overrun(acceptance: Acceptance, new_tokens: int) -> Acceptance:
    """Remove drafts that were accepted after a stop token or the limit. Servers count those; our engines do not."""
    excess = 1 + acceptance.steps + acceptance.accepted - new_tokens
    if not 0 < excess <= min(acceptance.accepted, len(acceptance.survived)):
        return acceptance
    if acceptance.by_step and excess <= acceptance.by_step[-1]:
        steps = [*acceptance.by_step[:-1], acceptance.by_step[-1] - excess]
        return Acceptance.of_steps(steps, acceptance.drafted, len(acceptance.survived))
    return acceptance.model_copy(update={"accepted": acceptance.accepted - excess})
