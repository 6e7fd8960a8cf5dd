"""A trace from vLLM: one that the job launches, or one that the user has started."""

import hashlib
import shlex
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.model_folder import link_model_folder
from dflash_core.decode.chat import Chat, load_chat
from dflash_core.engines.registry import VLLM
from dflash_core.engines.server.starting import started
from dflash_core.engines.vllm_extraction import extraction_flags, ids_in_name, layers_of
from dflash_core.errors import InputError
from dflash_core.hardware.plan.setting import Setting
from dflash_core.limits import TRACE_BATCH_PROMPTS
from dflash_core.pair.pair import open_model
from dflash_core.prompts.prompt import OWN_ANSWER
from dflash_core.replay.extraction import SPARE_TOKENS, command_to_attach, in_whole_blocks
from dflash_core.replay.sources.extractor import Extractor
from dflash_core.replay.sources.source import Order, Recording, Source, Wanted
from dflash_core.replay.trace_file import as_bytes
from dflash_core.target.fingerprint import fingerprint_of
from dflash_core.target.target import read_target

PROBE = Wanted(0, list(range(16)), [0])
"""Any tokens do."""


class _VllmSource(Source):
    def _recordings(
        self, server: Extractor, layers: Sequence[int], order: Order, indexes: Collection[int], chat: Chat
    ) -> Iterator[Recording]:
        self.traced_by = f"{VLLM.label} {server.version}"
        limit, at_once = self.request.max_new_tokens, self.request.server.max_sequences or TRACE_BATCH_PROMPTS

        def answers(earlier_turns: list[Wanted]) -> dict[int, list[int]]:
            return {each.wanted.index: each.answer for each in server.recordings(earlier_turns, layers, limit, at_once)}

        self.reporter.stage(f"{VLLM.label} is answering the prompts")
        return server.recordings(self.wanted(order, indexes, chat, answers), layers, limit, at_once)


class LaunchedVllm(_VllmSource):
    def record(self, order: Order) -> Iterator[Recording]:
        """A server's layers are fixed when it starts, and take its cache. So the prompts that need them all get one
        server with a short context, and the others one that writes only the taps.
        """
        chat = load_chat(self.target.checkpoint, self.reporter.stage)
        # The answers to a conversation's earlier turns are left empty here. They can only make it longer.
        rough = self.wanted(order, order.earlier, chat, lambda turns: {each.index: [] for each in turns})
        for needs_all in (True, False):
            if group := [each for each in rough if (each.layers == self.layers) is needs_all]:
                yield from self._served(group, order, chat)

    def _served(self, group: list[Wanted], order: Order, chat: Chat) -> Iterator[Recording]:
        request, reporter = self.request, self.reporter
        layers = sorted({layer for each in group for layer in each.layers}) or [0]  # It cannot start without one.
        longest = max(
            len(each.prompt)
            + (request.prompts[each.index].messages.count(OWN_ANSWER) + 1) * (request.max_new_tokens + SPARE_TOKENS)
            for each in group
        )
        limits = {
            "context_length": longest,
            "max_sequences": request.server.max_sequences or TRACE_BATCH_PROMPTS,
            "drafts": 1,
            "dtype": request.dtype,
        }
        setting = Setting.model_validate(request.server.model_dump() | limits)
        reporter.scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=reporter.scratch.absolute(), ignore_cleanup_errors=True) as scratch:
            linked = link_model_folder(self.target.checkpoint, Path(scratch, "target"), reporter.stage)
            (folder := Path(scratch, "states")).mkdir()
            command = VLLM.launch_command(in_whole_blocks(self.target, setting), request.dtype, str(linked))
            with started(VLLM, command + extraction_flags(layers, str(folder)), "trace", reporter) as (url, key):
                server = Extractor(url, key, folder, self.target, reporter)
                yield from self._recordings(server, layers, order, [each.index for each in group], chat)


class AttachedVllm(_VllmSource):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        request, reporter = self.request, self.reporter
        reporter.stage(f"Asking {request.trace_url} for hidden states")
        self.server = server = Extractor(
            request.trace_url or "", reporter.api_key, Path(request.trace_folder or ""), self.target, reporter
        )
        named, given = ids_in_name(server.model), sorted(set(request.trace_layers))
        if named and given and named != given:
            raise InputError(f"{server.url} writes the layers with the ids {named}, not {given}.", "--trace-layers")
        if not (named or given):
            raise InputError(
                f"{server.url} does not say which layers it writes. Start it by the command that `dflash-lens traces "
                "--target TARGET` prints, or give the ids that it was started with.",
                "--trace-layers",
            )
        self.held = layers_of(named or given)
        self.layers &= set(self.held)
        self._require_same_target()
        digest = hashlib.sha256()
        for recording in server.recordings([PROBE], self.held, limit=1, at_once=1):
            for piece in recording.states.pieces:
                digest.update(as_bytes(piece))
        self.probed = digest.hexdigest()

    def _require_same_target(self) -> None:
        """That shows only where the server's path leads to its files on this machine too."""
        path, name, theirs = self.server.model_path, self.target.checkpoint.name, None
        with suppress(InputError):
            theirs = fingerprint_of(read_target(open_model(path))) if path.startswith("/") else None
        if not (theirs and (ours := fingerprint_of(self.target))):
            self.reporter.note(f"{self.server.url} runs {path[:200]}, which is taken to be {name}.")
        elif ours["samples"] != theirs["samples"]:
            raise InputError(f"{self.server.url} runs {path}, which has other weights than {name}.")

    def content_of(self, index: int) -> list[Any]:
        """The address may lead to other weights tomorrow, so a trace is reused only while the probe's states agree."""
        return [self.held, self.probed]

    def lacking(self, taps: Collection[int]) -> str:
        command = command_to_attach(self.target, {*taps, *self.layers}, str(self.server.folder), self.request.dtype)
        return (
            f"{self.server.url} writes the outputs of layers {sorted(self.layers)}, but {sorted(taps)} are needed. "
            f"Start it as: {shlex.join(command)}"
        )

    def record(self, order: Order) -> Iterator[Recording]:
        chat = load_chat(self.target.checkpoint, self.reporter.stage)
        return self._recordings(self.server, self.held, order, order.earlier, chat)
