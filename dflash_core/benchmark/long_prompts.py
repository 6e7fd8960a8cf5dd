"""Prompts of given lengths, built from the user's own documents or conversations.

Each of a few prompts is the ending at every length, so that only the context differs along the curve. What comes before
it is the set's earlier prompts, in their order. No text is repeated, since a drafter would find that easy.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from dflash_core.benchmark.request import BenchRequest
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, plural
from dflash_core.hardware.plan.prompts import plain_tokenizer
from dflash_core.pair.pair import open_model
from dflash_core.prompts.prompt import Message, Prompt
from dflash_core.target.target import read_target

USUAL_PROMPTS_A_LENGTH = 8
SHORTEST, MOST_TOKENS = 64, 20_000_000
"""The least for one length, and the most for all built prompts together."""
TOKENS_AROUND_A_TURN, CHARACTERS_A_TOKEN = 5, 4
ROOM_TOKENS = 256
"""Left before the target's last position, for what the chat template adds and for a block of drafts."""


def parse_lengths(text: str) -> list[int]:
    """A typed list, such as `512, 4k, 16K`. A k is 1,024."""
    parts = [re.fullmatch(r"(\d{1,9})(k?)", part, re.IGNORECASE) for part in re.findall(r"[^\s,;]+", text)]
    # 64,256 is two lengths, so a separator shows only in a leading zero or a usual context. 32,768 fails as too short.
    has_thousands = re.search(r"\d,0\d\d\b|\b(65,536|262,144|524,288)\b", text)
    if has_thousands or not all(parts):
        raise InputError(f"Context lengths are numbers of tokens, such as 512,4k,16k, but got {format_value(text)}.")
    return sorted({int(part[1]) * (1024 if part[2] else 1) for part in parts if part})


def category_of(length: int) -> str:
    return f"{length:,} tokens"


def with_long_prompts(request: BenchRequest, per_length: int) -> BenchRequest:
    """The same request with built prompts. Those that were built already, as in a repeated run, stay."""
    lengths = sorted(request.context_lengths)
    if {prompt.category for prompt in request.prompts} == set(map(category_of, lengths)):
        return request
    target = read_target(open_model(request.target)) if request.target else None
    positions, count = target.max_position_embeddings if target else None, min(per_length, len(request.prompts))
    if lengths[0] < SHORTEST or count < 1 or count * sum(lengths) > MOST_TOKENS:
        raise InputError(
            f"Each context length needs a prompt of at least {SHORTEST} tokens, and all together may have "
            f"{MOST_TOKENS:,}.",
            "--context-lengths",
        )
    longest = positions - request.max_new_tokens - ROOM_TOKENS if positions else lengths[-1]
    if positions and (lengths[-1] > positions or longest < SHORTEST):
        raise InputError(
            f"A context of {lengths[-1]:,} tokens and its answer do not fit the target's {positions:,} positions.",
            "--context-lengths",
        )
    builder = _Builder(request.prompts, plain_tokenizer(target.checkpoint) if target else None)
    endings = [(number + 1) * len(request.prompts) // count - 1 for number in range(count)]
    built = [
        builder.built(place, min(length, longest)).model_copy(update={"category": category_of(length)})
        for place in endings  # The lengths take turns, so that drift favours none, and a stopped run has them all.
        for length in lengths
    ]
    return request.model_copy(update={"prompts": built, "context_lengths": lengths})


@dataclass(frozen=True)
class _Builder:
    prompts: Sequence[Prompt]
    tokenizer: Tokenizer | None
    """Without one, lengths are estimated from the characters."""

    def built(self, place: int, length: int) -> Prompt:
        own = self.prompts[place]
        system = [turn for turn in own.messages[:1] if turn["role"] == "system" and len(own.messages) > 1]
        left = length - sum(len(self._starts(turn["content"])) + TOKENS_AROUND_A_TURN for turn in system)
        if left < SHORTEST // 2:
            raise InputError(
                f"The system turn of prompt {place + 1} alone fills {length:,} tokens.", "--context-lengths"
            )
        turns: list[Message] = []
        for turn in self._latest_first(place):
            text, is_joined = turn["content"], bool(turns) and turns[-1]["role"] == turn["role"]
            starts = self._starts(text)
            left -= 1 if is_joined else TOKENS_AROUND_A_TURN
            if len(starts) >= left:
                # A last turn keeps both its ends, since its question may be at either.
                head = 0 if turns else left // 2
                cut = text[: starts[head]] + text[starts[head - left] :] if left > 0 else ""
                turns.append(turn | {"content": cut})
                return own.with_messages([*system, *_from_the_user(turns[::-1])], own.answer)
            turns.append(turn)
            left -= len(starts)
        raise InputError(
            f"These {plural(len(self.prompts), 'prompt')} hold about {length - left:,} tokens, too few for a context "
            f"of {length:,}. Give more or longer documents or conversations.",
            "--prompts",
        )

    def _latest_first(self, place: int) -> Iterator[Message]:
        """That prompt's own turns, and then the plain turns of those before it, going round the set."""
        own = [
            turn for turn in self.prompts[place].messages if turn["role"] != "system" and turn["content"] is not None
        ]
        seen = {turn["content"] for turn in own}
        yield from reversed(own)
        for back in range(1, len(self.prompts)):
            for turn in reversed(self.prompts[place - back].conversation):
                if turn["role"] in ("user", "assistant") and turn["content"] and turn["content"] not in seen:
                    seen.add(turn["content"])
                    yield {"role": turn["role"], "content": turn["content"]}

    def _starts(self, text: str) -> Sequence[int]:
        """Where each of its tokens starts."""
        if self.tokenizer is None:
            return range(0, len(text), CHARACTERS_A_TOKEN)
        encoding = self.tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False)
        return [start for start, _ in encoding.offsets]


def _from_the_user(turns: list[Message]) -> list[Message]:
    """Chat templates want the user first, and the roles to take turns. Any other turn joins its neighbour."""
    joined: list[Message] = []
    for turn in turns:
        if not joined or (turn["role"] == "tool" and joined[-1]["role"] == "user"):
            turn = {"role": "user", "content": turn["content"]}
        if joined and joined[-1]["role"] == turn["role"] != "tool":
            turn = turn | {"content": "\n\n".join(filter(None, [joined.pop()["content"], turn["content"]]))}
        joined.append(turn)
    return joined
