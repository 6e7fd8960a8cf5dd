"""What a trace asks of a source, and what that gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dflash_core.decode.chat import Chat
from dflash_core.decode.unpack import read_borrowed
from dflash_core.limits import require_context
from dflash_core.prompts.prompt import Prompt, with_own_answers
from dflash_core.replay.trace_file import States, TracedPrompt
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import GREEDY, JobRequest, Sampling
from dflash_core.target.target import Target


@dataclass(frozen=True, eq=False)
class Wanted:
    """One sequence to record."""

    index: int
    prompt: list[int]
    answer: list[int] | None = None
    """None where the target is to give it."""
    layers: frozenset[int] = frozenset()
    sampling: Sampling = GREEDY

    @property
    def given(self) -> list[int]:
        """The tokens that the target reads before it answers. An answer's last token is never read."""
        return self.prompt if self.answer is None else (self.prompt + self.answer)[:-1]


class Recording(NamedTuple):
    wanted: Wanted
    answer: list[int]
    states: States
    """To be read before the next recording is asked for."""


@dataclass(frozen=True)
class Order:
    earlier: dict[int, TracedPrompt | None]
    """By its index each prompt to record, with what the trace has of it if that only lacks layers."""
    layers_for: Callable[[int, int], frozenset[int]]
    """From a prompt's index and its length in tokens."""
    folder: Path
    """The trace's own, for files that no other process can see."""


class Source(ABC):
    keeps_spare_layers = False
    """It keeps every layer of the short prompts unasked, which costs it nothing and spares a later calibration."""
    traced_by: str
    """The program and its version, once `record` has begun."""

    def __init__(
        self, target: Target, request: JobRequest, reporter: Reporter, sampling: Sampling, dtype: torch.dtype
    ) -> None:
        self.target, self.request, self.reporter, self.sampling, self.dtype = target, request, reporter, sampling, dtype
        self.layers = frozenset(range(target.num_hidden_layers))
        """Those that it can give."""

    def content_of(self, index: int) -> list[Any]:
        """Whatever else decides that prompt's trace, beyond the target and the request."""
        return []

    def lacking(self, taps: Collection[int]) -> str:
        """The message for taps that are not all among its `layers`."""
        return f"{self.target.checkpoint.name} has no layer {max(taps)}."

    @contextmanager
    def opened(self) -> Iterator[None]:
        """`borrowed` and `record` are called within this."""
        yield

    def borrowed(self) -> dict[str, Tensor]:
        """The target's `embedding`, and its `head` unless that is the same."""
        return read_borrowed(self.target, self.dtype, self.reporter.stage)

    @abstractmethod
    def record(self, order: Order) -> Iterator[Recording]:
        """In any order."""

    def wanted(
        self,
        order: Order,
        indexes: Collection[int],
        chat: Chat,
        answer: Callable[[list[Wanted]], dict[int, list[int]]],
    ) -> list[Wanted]:
        """Those prompts as tokens. `answer` gives, by index, the target's answers to a conversation's earlier turns."""
        request, options = self.request, self.request.template_options

        def greedy_texts(prompts: list[Prompt]) -> list[str]:
            answers = answer([Wanted(place, chat.encode(prompt, options)) for place, prompt in enumerate(prompts)])
            return [chat.decode(answers[place]) for place in range(len(prompts))]

        new = [index for index in indexes if order.earlier[index] is None]
        complete = dict(zip(new, with_own_answers([request.prompts[i] for i in new], greedy_texts), strict=True))
        found = []
        for index in indexes:
            known, kept = None, frozenset[int]()
            if earlier := order.earlier[index]:
                tokens, kept = earlier.tokens.tolist(), earlier.layers
                prompt, known = tokens[: earlier.prompt_length], tokens[earlier.prompt_length :]
            else:
                prompt = chat.encode(complete[index], options)
                if request.answers_from_file:
                    known = chat.encode_answer(complete[index].answer or "")[: request.max_new_tokens]
            new_tokens = request.max_new_tokens if known is None else len(known)
            require_context(index, len(prompt), new_tokens, self.target.max_position_embeddings)
            layers = order.layers_for(index, len(prompt)) | kept
            found.append(Wanted(index, prompt, known, layers, self.sampling.for_prompt(index)))
        return found
