"""A trace from the hidden states that speculators stored for training. They are only read."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from dflash_core.engines.vllm_extraction import layers_of
from dflash_core.errors import InputError
from dflash_core.replay.sources.source import Order, Recording, Source, Wanted
from dflash_core.replay.sources.states_file import read_states
from dflash_core.replay.stored_rows import stored_rows
from dflash_core.store.digests import file_digest


class StoredStates(Source):
    traced_by = "speculators' stored states"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        folder, checkpoint = Path(self.request.trace_folder or ""), self.target.checkpoint
        self.rows = stored_rows(folder, checkpoint, len(self.request.prompts))
        if [row.shown for row in self.rows] != self.request.prompts:
            raise InputError(f"The conversations in {folder} are no longer those that this job was given.")
        if any(token not in range(self.target.vocab_size) for row in self.rows for token in row.prompt + row.answer):
            raise InputError(f"{folder} holds tokens that {checkpoint.name} does not have. It is another model's data.")
        self.held = layers_of(self.request.trace_layers)
        self.layers &= set(self.held)
        self.reporter.note(f"Stored states do not name their model or layers. They are taken as {checkpoint.name}'s.")

    def content_of(self, index: int) -> list[Any]:
        self.reporter.stage("Hashing the stored states", index / len(self.rows))
        return [len(self.rows[index].prompt), file_digest(self.rows[index].states)]

    def lacking(self, taps: Collection[int]) -> str:
        return (
            f"The stored states hold the outputs of layers {sorted(self.layers)}, but {sorted(taps)} are needed. Their "
            "ids in vLLM and speculators are one higher."
        )

    def record(self, order: Order) -> Iterator[Recording]:
        for index, earlier in order.earlier.items():
            row = self.rows[index]
            layers = order.layers_for(index, len(row.prompt)) | (earlier.layers if earlier else set())
            wanted = Wanted(index, row.prompt, answer := row.answer[: self.request.max_new_tokens], layers)
            yield Recording(wanted, answer, read_states(row.states, wanted.given, self.held, self.target))
