"""Asking a vLLM that was started for extraction, and taking the files that it writes."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from dflash_core.engines.registry import VLLM
from dflash_core.engines.server.connection import Connection
from dflash_core.engines.server.retries import retried
from dflash_core.errors import InputError, RunError
from dflash_core.replay.sources.source import Recording, Wanted
from dflash_core.replay.sources.states_file import read_states
from dflash_core.runs.reporter import Reporter
from dflash_core.store.janitor import is_being_written, marked_for_removal
from dflash_core.target.target import Target

ANSWER_TIMEOUT_S = 3600
"""An answer is not streamed, and may wait behind all the others."""
DESCRIBE_TIMEOUT_S = 30
WRITE_TIMEOUT_S = 600


class Extractor(Connection):
    def __init__(self, url: str, api_key: str, folder: Path, target: Target, reporter: Reporter) -> None:
        """`folder` is where the server's files appear on this machine."""
        super().__init__(url, VLLM.label, api_key, ANSWER_TIMEOUT_S)
        self.folder, self.target, self.reporter, self.numbers = folder, target, reporter, count()
        with self.translating_errors():
            model = retried(partial(self._json, "/v1/models"), reporter)["data"][0]
            self.model, self.model_path = str(model["id"]), str(model.get("root") or model["id"])
        self.version = "of unknown version"
        with suppress(RunError), self.translating_errors():
            self.version = str(self._json(VLLM.version_path)[VLLM.version_key])[:40]

    def _json(self, path: str, body: dict[str, Any] | None = None) -> Any:
        method, timeout_s = ("POST", ANSWER_TIMEOUT_S) if body else ("GET", DESCRIBE_TIMEOUT_S)
        with self.http.stream(method, path, json=body, timeout=timeout_s) as response:
            return json.loads(self.read_body(self.checked(response)))

    def recordings(
        self, wanted: Sequence[Wanted], layers: Sequence[int], limit: int, at_once: int
    ) -> Iterator[Recording]:
        """`layers` are those that it writes. A request is sent only when a file has been taken, so few ever wait."""
        waiting, pool = iter(wanted), ThreadPoolExecutor(at_once)
        running: dict[Future[tuple[list[int], Path]], Wanted] = {}
        with marked_for_removal(self.folder) as mark:
            try:
                while True:
                    for each in islice(waiting, at_once - len(running)):
                        running[pool.submit(retried, partial(self._ask, each, limit, mark), self.reporter)] = each
                    if not running:
                        return
                    done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                    each, (answer, path) = running.pop(done), done.result()
                    yield Recording(each, answer, read_states(path, (each.prompt + answer)[:-1], layers, self.target))
                    self._remove(path)
            finally:
                pool.shutdown(wait=False)

    def _ask(self, wanted: Wanted, limit: int, mark: str) -> tuple[list[int], Path]:
        """The answer, and its finished file. Settings that are not sent would come from the model's own."""
        name, sampling = f"dflash-lens-{mark}-{next(self.numbers)}", wanted.sampling
        body = {
            "model": self.model,
            "request_id": name,
            "prompt": wanted.given,
            "max_tokens": limit if wanted.answer is None else 1,
            **sampling.model_dump(exclude=set() if sampling.temperature else {"seed"}),
            "min_p": 0,
            "repetition_penalty": 1.0,
            "return_token_ids": True,
            "cache_salt": name,
            "kv_transfer_params": {"include_output_tokens": True},
        }
        with self.translating_errors():
            reply = self._json("/v1/completions", body)
            choice, written = reply["choices"][0], (reply.get("kv_transfer_params") or {}).get("hidden_states_path")
            if not written:
                raise InputError(f"{self.url} writes no hidden states, so it was not started for extraction.")
            answer, path = list(map(int, choice["token_ids"])), self.folder / Path(written).name
            if choice["finish_reason"] not in ("stop", "length") or not answer:
                raise RunError(f"{self.url} cut an answer off (finish_reason: {choice['finish_reason']}).")
        if name not in path.name:  # Only a file that this job asked for is read and removed.
            raise RunError(f"{self.url} named the file {path.name}, which is not this request's.")
        self._wait_for(path, str(written))
        return answer if wanted.answer is None else wanted.answer, path

    def _wait_for(self, path: Path, written: str) -> None:
        deadline = time.monotonic() + WRITE_TIMEOUT_S
        while is_being_written(path):
            if time.monotonic() > deadline:
                raise RunError(f"{self.url} has not written {path.name} after {WRITE_TIMEOUT_S} s.")
            time.sleep(0.01)
        if path.exists():
            return
        if _lock_of(path).exists():
            raise RunError(f"{self.url} could not write its hidden states to {self.folder}. Is that disk full?")
        raise InputError(
            f"{self.url} wrote {written}, but that file is not in {self.folder}. Give the folder that it writes to, as "
            "this machine sees it.",
            "--trace-folder",
        )

    def _remove(self, path: Path) -> None:
        try:
            path.unlink()
            _lock_of(path).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"{path} cannot be removed ({error.strerror}), so that folder would fill. Run the server as this user."
            ) from None


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")
