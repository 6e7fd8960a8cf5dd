"""A prompt, and the turns of a conversation as prompts of their own."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

SHIPPED_PROMPTS = Path(__file__).with_name("prompts.jsonl")
NO_CATEGORY = "all"

Message = dict[str, Any]
"""One turn, as OpenAI's chat API has it. Its content is always text, except in OWN_ANSWER."""
OWN_ANSWER: Message = {"role": "assistant", "content": None}
"""Stands for the target's greedy answer to the turns before it, which a job fills in."""


class Prompt(BaseModel, frozen=True, defer_build=True):
    messages: list[Message]
    category: str = NO_CATEGORY
    answer: str | None = None
    """The assistant's turn that closed a conversation, if one did."""
    tools: list[dict[str, Any]] | None = None
    later_turns: list[str] = []
    """What the user goes on to ask, where a set has questions and no answers, as MT-Bench does."""

    @property
    def text(self) -> str:
        return str(self.messages[-1]["content"])

    @property
    def conversation(self) -> list[Message]:
        return self.messages + ([] if self.answer is None else [{"role": "assistant", "content": self.answer}])

    @property
    def content(self) -> list[Any]:
        """All that the target is given. Prompts with equal content are the same prompt."""
        return self.messages + ([self.tools] if self.tools else [])

    @property
    def key(self) -> str:
        return json.dumps(self.content, sort_keys=True)

    @property
    def is_complete(self) -> bool:
        return OWN_ANSWER not in self.messages

    def with_messages(self, messages: list[Message], answer: str | None = None) -> "Prompt":
        return Prompt(messages=messages, category=self.category, answer=answer, tools=self.tools)


def user_prompt(text: str) -> Prompt:
    return Prompt(messages=[{"role": "user", "content": text}])


def every_turn(prompts: Sequence[Prompt]) -> Iterator[Prompt]:
    """One prompt for each turn that the assistant takes. An answer that the file has is kept as history."""
    for prompt in prompts:
        messages = prompt.messages
        for place, (before, turn) in enumerate(pairwise(messages), start=1):
            if turn["role"] == "assistant" and before["role"] in ("user", "tool"):
                yield prompt.with_messages(messages[:place], turn["content"] or None)
        yield prompt.with_messages(messages, prompt.answer)
        for text in prompt.later_turns:
            messages = [*messages, OWN_ANSWER, {"role": "user", "content": text}]
            yield prompt.with_messages(messages)


def with_own_answers(prompts: Sequence[Prompt], answer: Callable[[list[Prompt]], list[str]]) -> list[Prompt]:
    """Fill in every OWN_ANSWER, earliest first. `answer` is asked about each conversation once."""
    filled, known = list(prompts), dict[str, str]()
    while gaps := {i: each.messages.index(OWN_ANSWER) for i, each in enumerate(filled) if not each.is_complete}:
        before = {i: filled[i].with_messages(filled[i].messages[:gap]) for i, gap in gaps.items()}
        new = {prompt.key: prompt for prompt in before.values() if prompt.key not in known}
        known |= zip(new, answer(list(new.values())), strict=True)
        for i, gap in gaps.items():
            own = {"role": "assistant", "content": known[before[i].key]}
            filled[i] = filled[i].with_messages([*before[i].messages, own, *filled[i].messages[gap + 1 :]])
    return filled
