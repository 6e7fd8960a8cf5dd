"""The values that DFlash's trainers use for the settings that no file proves."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from dflash_core.families.base.drafter import DrafterFiles
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.guesses import Guess, Release, known_sizes, layer_conventions, spaced
from dflash_core.families.kind import Kind
from dflash_core.target.layer_types import FULL, SLIDING
from dflash_core.target.target import Target


@cache
def published_releases() -> tuple[Release, ...]:
    return tuple(Release(**entry) for entry in json.loads(Path(__file__).with_name("releases.json").read_text()))


def matching(releases: tuple[Release, ...], sizes: dict[str, Any], taps: int | None, target: Target) -> list[Release]:
    """A config alone may not say how many taps it has."""
    known = {name: sizes.get(name) for name in SIZES} | {"dflash2": bool(sizes.get("selector_rank"))}
    known |= {"taps": taps} if taps else {}
    return [release for release in releases if known.items() <= release.drafter.items() and release.is_for(target)]


USUAL_TAPS = 5
MAX_SPARE_TOKENS = 4


def layer_id_guesses(layers: int, taps: int, dflash2: bool) -> list[Guess]:
    if taps == 1:
        return [Guess([layers // 2], "the middle layer, the engines' default for one tap")]
    usual = Guess(spaced(1, layers - 3, taps), f"{taps} taps spaced evenly from layer 1 to N−3, as most drafters have")
    later = Guess(spaced(5, layers - 3, taps), f"{taps} taps spaced evenly from layer 5 to N−3, as in DFlash2 drafters")
    found = [later, usual] if dflash2 else [usual, later]
    if taps == 3:
        found.append(Guess([1, layers // 2 - 1, layers - 4], "the speculators trainer's default"))
    found.append(Guess([i - 1 for i in usual.value], "the usual spacing, if the trainer counted layer inputs"))
    valid = [g for g in found if g.value == sorted(set(g.value)) and g.value[0] >= 0 and g.value[-1] < layers]
    return valid or [Guess(spaced(0, layers - 1, taps), f"{taps} taps spread over all of this shallow target")]


def mask_token_guesses(target: Target) -> list[Guess]:
    """Every guess is a row of the embedding, and none is known to be pad, BOS or EOS."""
    tokens, rows = target.tokens, target.vocab_size
    spare, end = tokens.spare(), max(tokens.added, default=0) + 1
    masks = [i for i, t in tokens.added.items() if tokens.roles.get(i) == "mask" or re.search(r"(?i)\Wmask\W", t.text)]
    reserved = [i for i in spare if re.search("reserved|unused", tokens.added[i].text)]
    # Where added tokens lead the vocabulary, the id after them is an ordinary word.
    ends = [(end, "the tokenizer"), (tokens.core_end or 0, "tokenizer.json alone")]
    found = [
        *(Guess(i, f"the tokenizer's own mask token, {tokens.added[i].text}") for i in masks[:1]),
        *(Guess(i, f"the first reserved token, {tokens.added[i].text}") for i in reserved[:1]),
        *(Guess(i, f"the first id past {what}") for i, what in ends if i > 0.9 * rows),
        *(Guess(i, f"an unused special token, {tokens.added[i].text}") for i in _likeliest_spares(target)),
    ]
    last = next((i for i in reversed(range(rows)) if not tokens.is_bos_eos_or_pad(i)), rows - 1)
    fallback = Guess(last, "the embedding's last free row, because the tokenizer's files show no unused token")
    return [guess for guess in found if 0 <= guess.value < rows and not tokens.is_bos_eos_or_pad(guess.value)] or [
        fallback
    ]


def _likeliest_spares(target: Target) -> list[int]:
    """Tokens added after the last one that chat uses are the least likely to have been trained."""
    last_used = max(target.tokens.in_template, default=-1)
    return sorted(target.tokens.spare(), key=lambda i: i < last_used)[:MAX_SPARE_TOKENS]


def dflash_conventions(drafter: DrafterFiles, target: Target) -> dict[str, list[Guess]]:
    dflash2 = drafter.kind is Kind.DFLASH2
    sizes, taps = known_sizes(drafter)
    layers = sizes.get("num_hidden_layers", 1)
    full = Guess([FULL] * layers, "full attention throughout, as in the first drafters; shapes cannot show a window")
    sliding = Guess([SLIDING] * layers, "every layer sliding, as in DFlash2 and the speculators trainer")
    mixed = Guess([SLIDING] * (layers - 1) + [FULL], "sliding but for the last layer, as in newer Qwen drafters")
    windows = [Guess(window, "a window that published drafters use") for window in (2048, 4096, 1024, 512)]
    no_window = Guess(None, "no window, since no layer slides")
    unset = Guess(None, "unset, as in most drafters: sliding layers are causal, full layers are not")
    both_ways = Guess(False, "every layer sees its whole block, as in DFlash2")
    blocks = [Guess(size, "a block size that published drafters use") for size in (16, 8, 10)]
    scales = [
        Guess(1, "the stored rows, as vLLM and speculators take them"),
        Guess(target.embedding_scale, "scaled as the target scales them, as SGLang and DFlash's authors do"),
    ]
    return layer_conventions(target) | {
        "input_embedding_scale": scales if target.embedding_scale != 1 else [],
        "target_layer_ids": layer_id_guesses(target.num_hidden_layers, taps or USUAL_TAPS, dflash2),
        "mask_token_id": mask_token_guesses(target),
        "block_size": [blocks[1], *blocks] if dflash2 else blocks,
        "layer_types": [sliding, mixed, full] if dflash2 else [full, mixed, sliding],
        "sliding_window": [*windows, no_window] if dflash2 else [no_window, *windows],
        "is_causal": [*([both_ways] if dflash2 else []), unset, both_ways, Guess(True, "every layer causal")],
        "selector_top_k": [Guess(16, "the published DFlash2 drafters' value")] if dflash2 else [],
    }
