"""Prompts in three parts, such that nothing in one part gives away an answer in another."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import accumulate, pairwise

from dflash_core.prompts.prompt import Prompt

COMPARED_CHARACTERS = 4000
"""Of a longer prompt, only the end is compared."""
ALIKE, ALIKE_BEYOND_TEMPLATE = 0.7, 0.5
"""Near-duplicates share so much of their pairs of words, and so much of those that are not a template's."""
TEMPLATE_SHARE, TEMPLATE_COUNTS = 0.25, (10, 100)
"""A pair of words is a template's if it is in this share of the prompts, taken as no fewer and no more than these."""
Pairs = frozenset[tuple[str, str]]


class Part(StrEnum):
    TRAIN = "train"
    CHOOSE = "choose"
    """Picks the best step."""
    JUDGE = "judge"
    """Is replayed once, at the end."""


HELD_OUT = {Part.JUDGE: (0.2, 200), Part.CHOOSE: (0.12, 32)}
"""Each part's share of the groups, and the most that it takes."""


def group_numbers(prompts: Sequence[Prompt]) -> list[int]:
    """For each prompt, the index of the first one of its group: its conversation's turns, and near-duplicates."""
    leaders = list(range(len(prompts)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index, leaders[index] = leaders[index], leaders[leaders[index]]
        return index

    for pair in (*_turns_of_one_conversation(prompts), *_near_duplicates(prompts)):
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    return list(map(leader, range(len(prompts))))


def _words(text: object) -> list[str]:
    """Long runs are cut, for the scripts that have no spaces."""
    return re.findall(r"\w{1,10}", str(text).casefold()) or [str(text)]


def _turns_of_one_conversation(prompts: Sequence[Prompt]) -> Iterator[tuple[int, int]]:
    """One prompt's questions are the first ones of the other's, or all of them."""

    def extended(digest: bytes, text: object) -> bytes:
        return hashlib.sha256(digest + " ".join(_words(text)).encode(errors="replace")).digest()

    starts = [
        list(
            accumulate(
                (turn["content"] for turn in each.messages if turn["role"] != "assistant"), extended, initial=b""
            )
        )
        for each in prompts
    ]
    whole = {own[-1]: index for index, own in enumerate(starts)}
    return ((index, whole[start]) for index, own in enumerate(starts) for start in own[1:] if start in whole)


def _word_pairs(prompt: Prompt) -> Pairs:
    text = " ".join(str(turn["content"]) for turn in prompt.messages if turn["role"] != "system")
    return frozenset(pairwise(_words(text[-COMPARED_CHARACTERS:])))


def _near_duplicates(prompts: Sequence[Prompt]) -> Iterator[tuple[int, int]]:
    """A long instruction that all prompts share does not make them duplicates of each other."""
    pairs = list(map(_word_pairs, prompts))
    counts = Counter(pair for own in pairs for pair in own)
    most = min(max(TEMPLATE_SHARE * len(prompts), TEMPLATE_COUNTS[0]), TEMPLATE_COUNTS[1])
    rare = [frozenset(pair for pair in own if counts[pair] <= most) for own in pairs]
    holders: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, own in enumerate(rare):
        for other, shared in Counter(other for pair in own for other in holders[pair]).items():
            is_candidate = shared >= ALIKE_BEYOND_TEMPLATE * (len(own) + len(rare[other]) - shared)
            if is_candidate and len(pairs[index] & pairs[other]) >= ALIKE * len(pairs[index] | pairs[other]):
                yield index, other
        for pair in own:
            holders[pair].append(index)


def parts_of_groups(firsts: dict[int, Prompt], seed: int, fewest: int) -> dict[int, Part]:
    """`firsts` has each group's first prompt by its number. Each held-out part gets at least `fewest` groups."""
    order = sorted(firsts, key=lambda group: hashlib.sha256(json.dumps([seed, firsts[group].key]).encode()).digest())
    held_out = [
        part
        for part, (share, most) in HELD_OUT.items()
        for _ in range(min(most, max(fewest, round(share * len(order)))))
    ]
    return dict.fromkeys(order, Part.TRAIN) | dict(zip(order, held_out, strict=False))
