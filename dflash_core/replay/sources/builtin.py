"""A trace from the built-in engine, which loads the target with transformers."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import torch
import transformers
from accelerate.utils import align_module_device
from torch import Tensor

from dflash_core.decode.batch import Asked, Batch
from dflash_core.decode.load_target import load_target, require_loadable_target
from dflash_core.decode.machine import report_kernels
from dflash_core.limits import TRACE_BATCH_PROMPTS
from dflash_core.replay.sources.source import Order, Recording, Source, Wanted
from dflash_core.replay.trace_file import States, as_bytes, piece_tokens

HEAD_ROWS_AT_ONCE = 512
SPOOL_BYTES = 2**24
"""Of one sequence's outputs, so much waits in memory for its answer to end. More waits on the disk."""


class BuiltinSource(Source):
    keeps_spare_layers = True
    traced_by = f"transformers {transformers.__version__}"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        require_loadable_target(self.target.checkpoint, rolls_back=False)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="dflash-lens-") as scratch:
            offload = Path(scratch) if self.request.answers_from_file else None
            self.loaded, self.chat = load_target(
                self.target.checkpoint, self.dtype, self.reporter.stage, offload, self.request.layers_per_gpu
            )
            try:
                report_kernels(self.loaded, self.reporter)
                yield
            finally:
                del self.loaded

    @torch.inference_mode()
    def borrowed(self) -> dict[str, Tensor]:
        """The head is read by applying it to the identity, which works however it is packed, quantised or offloaded."""
        module = self.loaded.model.get_input_embeddings()
        with align_module_device(module):
            embedding = module.weight.to("cpu", copy=True)
        apply = self.loaded.model.get_output_embeddings()
        identity = torch.eye(embedding.shape[1], dtype=embedding.dtype, device=self.loaded.input_device)
        head = torch.cat([apply(rows).cpu() for rows in identity.split(HEAD_ROWS_AT_ONCE)]).T.contiguous()
        return {"embedding": embedding} | ({} if torch.equal(head, embedding) else {"head": head})

    def record(self, order: Order) -> Iterator[Recording]:
        def answers(earlier_turns: list[Wanted]) -> dict[int, list[int]]:
            return {each.wanted.index: each.answer for each in self._recordings(earlier_turns, order.folder)}

        return self._recordings(self.wanted(order, order.earlier, self.chat, answers), order.folder)

    def _recordings(self, wanted: list[Wanted], folder: Path) -> Iterator[Recording]:
        for batch in self._batches(wanted):
            asked = [Asked(each.given, sorted(each.layers), each.sampling) for each in batch]
            limit = self.request.max_new_tokens if batch[0].answer is None else 0
            with ExitStack() as stack:
                spools = [
                    stack.enter_context(tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=str(folder))) for _ in batch
                ]
                for row, found in Batch(self.loaded, asked, limit).run():
                    if isinstance(found, Tensor):
                        spools[row].write(as_bytes(found.to(self.dtype)))
                    else:
                        own = batch[row]
                        yield Recording(own, found if own.answer is None else own.answer, self._read(spools[row], own))
                        spools[row].close()

    def _read(self, spool: IO[bytes], wanted: Wanted) -> States:
        shape = (len(wanted.layers), self.target.hidden_size)

        def pieces() -> Iterator[Tensor]:
            left = spool.tell() // (shape[0] * shape[1] * self.dtype.itemsize)
            spool.seek(0)
            while left:
                piece = torch.empty(min(left, piece_tokens(shape[0])), *shape, dtype=self.dtype, device="cpu")
                spool.readinto(as_bytes(piece))  # type: ignore[attr-defined]
                left -= len(piece)
                yield piece

        return States(sorted(wanted.layers), shape[1], self.dtype, pieces())

    def _batches(self, wanted: list[Wanted]) -> Iterator[list[Wanted]]:
        """Of similar lengths, and either all to be answered or all with their answers."""
        batch: list[Wanted] = []
        for each in sorted(wanted, key=lambda each: (each.answer is None, len(each.given))):
            tokens = len(each.given) + (self.request.max_new_tokens if each.answer is None else 0)
            is_full = len(batch) == TRACE_BATCH_PROMPTS or (len(batch) + 1) * tokens > self.request.trace_batch_tokens
            if batch and (is_full or (batch[0].answer is None) != (each.answer is None)):
                yield batch
                batch = []
            batch.append(each)
        if batch:
            yield batch
