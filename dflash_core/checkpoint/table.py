"""A listing as rows for people: which part of the model each tensor is in, and repeated layers folded."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby, pairwise

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo

_INDEX = re.compile(r"(?<![^.])\d{1,9}(?![^.])")
_SIZES = r"\d+(?:\s*[,x×]\s*\d+)"
_SHAPE = re.compile(rf"[\[(]\s*{_SIZES}*,?\s*[\])]|(?<!\S){_SIZES}+(?!\S)", re.IGNORECASE)
_PARTS = {
    "vision": r"(^|\.)(visual|vision_\w+|multi_modal_projector|embed_vision|mm_projector)\.",
    "audio": r"(^|\.)(audio_\w+|embed_audio)\.",
    "MTP": r"(^|\.)mtp(_layers)?\.",
    "embeddings": r"embed_tokens|backbone\.embeddings\.|(^|\.)(wte|wpe|tok_embeddings|word_embeddings|embed_in)\.",
    "output head": r"lm_head|(^|\.)(embed_out|d2t$|t2d$)",
    "fc": r"(^|\.)fc\.\w+$",
    "convolution": r"(attention|mlp)_conv\.",
    "selector": r"candidate_selector",
    "norms": r"norm|(^|\.)ln_\w+\.",
    "linear attention": r"linear_attn|mamba|mixer",
    "attention": r"attn|attention",
    "MLP": r"mlp|feed_forward|experts|moe|ffn",
}


@dataclass(frozen=True)
class Row:
    name: str
    part: str
    layers: str
    count: int
    shape: tuple[int, ...]
    dtype: str
    parameters: int | None
    size_bytes: int
    unpacked: str
    """The logical shape and scheme of a tensor that is stored packed."""
    bits: float | None
    """Bits a weight."""


def pattern_of(name: str) -> str:
    return _INDEX.sub("*", name)


def part_of(name: str) -> str:
    return _part_of_pattern(pattern_of(name))


@cache
def _part_of_pattern(pattern: str) -> str:
    return next((part for part, rule in _PARTS.items() if re.search(rule, pattern)), "other")


def layer_of(name: str) -> int | None:
    index = _INDEX.search(name)
    return int(index[0]) if index else None


def searched(tensors: Sequence[TensorInfo], search: str) -> Sequence[TensorInfo]:
    """Those that match every word and shape of the search.

    A word may be in the name, part or dtype, with * for anything; a number may also be one of the sizes. `5120x128`
    and `5120, 128` are sizes that follow each other, and `[5120, 128]` is a whole shape.
    """
    for written in _SHAPE.findall(search):
        sizes, is_whole = ",".join(re.findall(r"\d+", written)), written[0] in "[("
        wanted = {shape for shape in {t.shape for t in tensors} if _has_sizes(shape, sizes, is_whole)}
        tensors = [tensor for tensor in tensors if tensor.shape in wanted]
    for word in _SHAPE.sub(" ", search).lower().split():
        tensors = [tensor for tensor in tensors if _has_word(tensor, word)]
    return tensors


def _has_sizes(shape: tuple[int, ...], sizes: str, is_whole: bool) -> bool:
    own = ",".join(map(str, shape))
    return own == sizes if is_whole else f",{sizes}," in f",{own},"


def _has_word(tensor: TensorInfo, word: str) -> bool:
    text = f"{tensor.name} {part_of(tensor.usual_name)} {tensor.dtype}".lower()
    return word in text or ("*" in word and fnmatchcase(text, f"*{word}*")) or word in map(str, tensor.shape)


def tensor_rows(checkpoint: Checkpoint, fold: bool, search: str = "") -> list[Row]:
    """With `fold`, the tensors found that differ only in their layer or expert number share a row."""
    weights = {weight.stored.name: weight for weight in checkpoint.weights}
    groups = defaultdict(list)
    for tensor in searched(checkpoint.tensors, search):
        name = pattern_of(tensor.name) if fold else tensor.name
        groups[name, part_of(tensor.usual_name), tensor.dtype, tensor.shape].append(tensor)
    rows = []
    for (name, part, dtype, shape), tensors in groups.items():
        first, count = tensors[0], len(tensors)
        weight = weights.get(first.name)
        each = weight.parameters if weight else 0
        quantised = weight and not first.block_bits and weight.quantisation
        unpacked = f"{list(weight.shape or ()) or 'unknown'}, {quantised}" if weight and quantised else ""
        layers = index_ranges(sorted({layer for t in tensors if (layer := layer_of(t.name)) is not None}))
        rows.append(
            Row(
                name=name if count > 1 else first.name,
                part=part,
                layers=layers,
                count=count,
                shape=shape,
                dtype=dtype,
                parameters=None if each is None else each * count,
                size_bytes=first.size_bytes * count,
                unpacked=unpacked,
                bits=8 * first.size_bytes / each if each else None,
            )
        )
    return rows


def stored_as(checkpoint: Checkpoint) -> str:
    """The types of its tensors, with the one that holds the most values first."""
    counts: Counter[str] = Counter()
    for tensor in checkpoint.tensors:
        counts[tensor.dtype] += tensor.elements
    return " + ".join(dtype for dtype, _ in counts.most_common())


def index_ranges(indexes: list[int]) -> str:
    """Abbreviate sorted numbers: `0–4`, `3, 7, …, 63`, `0–2, 4–6`."""
    steps = {b - a for a, b in pairwise(indexes)}
    if len(indexes) > 4 and len(steps) == 1 and steps != {1}:
        return f"{indexes[0]}, {indexes[1]}, …, {indexes[-1]}"
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indexes), key=lambda item: item[1] - item[0])]
    spans = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(spans if len(spans) <= 4 else [*spans[:2], "…", spans[-1]])
