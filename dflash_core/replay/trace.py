"""A target's answers with its layers' outputs, recorded once by one source and then read from disk."""

import gc
import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dflash_core.checkpoint.digest import checkpoint_digest, fingerprint_with_settings
from dflash_core.checkpoint.stamps import require_unchanged, weight_stamps
from dflash_core.decode.load_target import choose_dtype
from dflash_core.decode.machine import compute_device
from dflash_core.errors import InputError
from dflash_core.formatting import join_truncated, plural
from dflash_core.limits import MOST_SEARCHED_PROMPTS, SHORT_PROMPT_TOKENS
from dflash_core.replay.folder import EMBEDDING_AND_HEAD_FILE, trace_folder
from dflash_core.replay.sources.builtin import BuiltinSource
from dflash_core.replay.sources.source import Order, Recording, Source
from dflash_core.replay.sources.stored import StoredStates
from dflash_core.replay.sources.vllm import AttachedVllm, LaunchedVllm
from dflash_core.replay.trace_file import TracedPrompt, read_traced, traced_bytes, write_traced
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import GREEDY, JobRequest, Sampling, TraceSource
from dflash_core.store.facts import RunFacts
from dflash_core.store.home import data_folder
from dflash_core.store.janitor import marked_for_removal
from dflash_core.store.traces import make_room
from dflash_core.target.target import Target

SOURCES: dict[TraceSource, type[Source]] = {
    TraceSource.BUILTIN: BuiltinSource,
    TraceSource.VLLM: LaunchedVllm,
    TraceSource.ATTACHED: AttachedVllm,
    TraceSource.STORED: StoredStates,
}
BORROWED_HEADER_BYTES = 256
"""At most, for the two matrices."""
ROOM_HOLDS_S = 2
"""Counting the traces reads every file's size, so it is not repeated for each of thousands of prompts."""


class Trace:
    def __init__(self, target: Target, request: JobRequest, reporter: Reporter, sampling: Sampling = GREEDY) -> None:
        self.target, self.request, self.reporter, self.sampling = target, request, reporter, sampling
        self.dtype, self.device = choose_dtype(request.dtype), compute_device()
        kind = request.trace_source or TraceSource.BUILTIN
        self.source = SOURCES[kind](target, request, reporter, sampling, self.dtype)
        self.stamps = weight_stamps([target.checkpoint])
        self.target_sha256 = digest = checkpoint_digest(target.checkpoint, reporter.stage)
        dtype = _name_of(self.dtype)
        self.folder = data_folder("traces", trace_folder(target.checkpoint, digest, dtype, request).name)
        self.embedding_and_lm_head_path = self.folder / EMBEDDING_AND_HEAD_FILE
        self.paths = [self._path(index) for index in range(len(request.prompts))]
        self.room_bytes, self.room_counted = 0, 0.0
        content = fingerprint_with_settings(target.checkpoint, digest)
        reporter.add_facts(RunFacts(target_sha256=digest, target_content=content, dtype=dtype, trace_source=kind))

    def _path(self, index: int) -> Path:
        request, prompt = self.request, self.request.prompts[index]
        key = [
            prompt.content,
            request.max_new_tokens,
            request.prompt_mode,
            prompt.answer if request.answers_from_file else None,
            *([self.sampling.for_prompt(index).model_dump()] if self.sampling.temperature else []),
            *self.source.content_of(index),
        ]
        return self.folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}.safetensors"

    @property
    def has_every_layer(self) -> bool:
        """Whether its source can give them all."""
        return len(self.source.layers) == self.target.num_hidden_layers

    def sequences(self, taps: Sequence[int], indexes: Sequence[int] | None = None) -> list[TracedPrompt]:
        """The prompts at `indexes`, with at least these layers. The target is loaded only if something is missing,
        and then needs the device's memory: the caller should hold no drafter.
        """
        if not self.source.layers.issuperset(taps):
            raise InputError(self.source.lacking(taps))
        keeps_spare = self.source.keeps_spare_layers and self.request.wants_spare_layers
        keeps_all = self.has_every_layer and (self.request.searches_layers or keeps_spare)

        def layers_for(index: int, prompt_length: int) -> frozenset[int]:
            is_searched = index < MOST_SEARCHED_PROMPTS and prompt_length <= SHORT_PROMPT_TOKENS
            return self.source.layers if keeps_all and is_searched else frozenset(taps)

        indexes = range(len(self.paths)) if indexes is None else indexes
        for path in filter(Path.exists, (*self.paths, self.embedding_and_lm_head_path)):
            path.touch()  # The least recently used files are the first to go.
            self._drop_if_damaged(path)
        known = {index: self._read(index) for index in indexes}
        missing = {
            i: found for i, found in known.items() if not found or layers_for(i, found.prompt_length) - found.layers
        }
        if missing or not self.embedding_and_lm_head_path.exists():
            first_of_path = {self.paths[index]: index for index in sorted(missing, reverse=True)}
            self._record(
                Order({index: missing[index] for index in sorted(first_of_path.values())}, layers_for, self.folder)
            )
            known |= {index: self._read(index) for index in missing}
        sequences = list(filter(None, known.values()))
        if programs := sorted({each.traced_by for each in sequences if each.traced_by}):
            self.reporter.add_facts(RunFacts(traced_by=join_truncated(programs)))
        return sequences

    def _drop_if_damaged(self, path: Path) -> None:
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError:
            path.unlink()
            self.reporter.note("A part of the target's trace was cut short or damaged, so it was recorded again.")

    def _read(self, index: int) -> TracedPrompt | None:
        path = self.paths[index]
        return read_traced(index, path, self.device, self.dtype) if path.exists() else None

    def _record(self, order: Order) -> None:
        _release_memory()
        with marked_for_removal(self.folder) as mark, self.source.opened():
            part = self.folder / f"{mark}.part.safetensors"
            if not self.embedding_and_lm_head_path.exists():
                self._save_borrowed(self.source.borrowed(), part)
            stage = f"Recording the target's answers to {plural(len(order.earlier), 'prompt')}"
            self.reporter.stage(stage, 0)
            for done, recording in enumerate(self.source.record(order) if order.earlier else (), start=1):
                self._save(recording, part)
                self.reporter.stage(stage, done / len(order.earlier))
        _release_memory()  # The drafter needs it next.

    def _save_borrowed(self, tensors: dict[str, Tensor], part: Path) -> None:
        size_bytes = BORROWED_HEADER_BYTES + sum(each.nbytes for each in tensors.values())
        with self._writing(part, self.embedding_and_lm_head_path, size_bytes):
            save_file(tensors, part)

    def _save(self, recording: Recording, part: Path) -> None:
        wanted, answer, states = recording
        tokens, traced_by = wanted.prompt + answer, f"{self.source.traced_by}, {_name_of(states.dtype)}"
        metadata = {"prompt_length": str(len(wanted.prompt)), "traced_by": traced_by}
        size_bytes = traced_bytes(len(tokens), states, wanted.layers, metadata)
        with self._writing(part, self.paths[wanted.index], size_bytes):
            write_traced(part, tokens, states, wanted.layers, metadata)

    @contextmanager
    def _writing(self, part: Path, path: Path, size_bytes: int) -> Iterator[None]:
        """The block writes `part`, which then becomes `path`."""
        require_unchanged(self.stamps)  # A trace of changed weights must not be saved under the old fingerprint.
        if size_bytes > self.room_bytes or time.monotonic() > self.room_counted + ROOM_HOLDS_S:
            needed = {*self.paths, self.embedding_and_lm_head_path}
            self.room_bytes = make_room(size_bytes, needed, self.reporter.traces_in_use_since())
            self.room_counted = time.monotonic()
        self.room_bytes -= size_bytes
        try:
            yield
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def embedding_and_lm_head(self) -> tuple[Tensor, Tensor]:
        """Read the target's embedding and head, each [vocabulary, hidden], from the trace's folder."""
        with safe_open(self.embedding_and_lm_head_path, "pt") as file:
            embedding = file.get_tensor("embedding").to(self.device)
            return embedding, file.get_tensor("head").to(self.device) if "head" in file.keys() else embedding  # noqa: SIM118


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
