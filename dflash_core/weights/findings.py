"""What a checkpoint's values show."""

import math
from collections.abc import Iterator

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.value_faults import NON_FINITE
from dflash_core.families.gguf.token_map import ids_of_offsets, stored_map
from dflash_core.families.kind import kind_of
from dflash_core.finding import ERROR, NOTE, WARNING, Finding, Severity
from dflash_core.formatting import join_truncated, plural
from dflash_core.weights.rows import TensorReport
from dflash_core.weights.statistics import Statistics

FLOAT16_MAX = 65504
USUAL_INITIALISER = 0.02
FEWEST_FOR_NOISE = 2048
"""A smaller matrix could look like noise by chance."""
FLOATS = ("BF16", "F16", "F32", "F64")


def value_findings(checkpoint: Checkpoint, rows: list[TensorReport], vocab_size: int | None) -> Iterator[Finding]:
    config = checkpoint.config.content if checkpoint.config else {}
    spread = stated if type(stated := config.get("initializer_range")) is float else USUAL_INITIALISER
    is_drafter = kind_of(checkpoint).has_config  # Some targets store a norm as its difference from one.
    read = [(row, row.values) for row in rows if row.values]
    weights = [(row, values) for row, values in read if row.name.endswith(".weight")]

    yield from non_finite_values({row.name: values.non_finite for row, values in read if values.non_finite})
    yield from _about(
        WARNING,
        [row.name for row, values in weights if values.zero_share == 1 and (is_drafter or len(row.shape) > 1)],
        "Dead, with nothing but zeros:",
        "It passes nothing on. It was never trained, or was not gathered before the save.",
    )
    yield from _about(
        WARNING,
        [row.name for row, values in weights if _looks_initial(row, values, spread)],
        "Looks untrained, since it cannot be told from the noise that training starts from:",
        "It may be frozen or missing from the optimiser. Compare with an earlier checkpoint to be sure.",
    )
    yield from _about(
        NOTE,
        [row.name for row, values in weights if len(row.shape) == 1 and values.min == values.max == 1],
        "Still exactly one, as a norm starts:",
        "It is untrained, or its updates were too small for the type that it was trained in.",
    )
    yield from _about(
        WARNING,
        [row.name for row, values in read if row.dtype in FLOATS and values.largest > FLOAT16_MAX],
        f"Values that overflow float16, which ends at {FLOAT16_MAX:,}, in",
        "In float16 they become infinite. Serve it in bfloat16.",
    )
    yield from _about(
        NOTE, [row.name for row in rows if not row.values], "Not read, because of its type:", "Its health is unknown."
    )
    stated_size = config.get("vocab_size")
    yield from _token_map(checkpoint, vocab_size or (stated_size if type(stated_size) is int else None))


def non_finite_values(counts: dict[str, int]) -> Iterator[Finding]:
    """`counts` are by tensor."""
    return _about(ERROR, list(counts), f"{plural(sum(counts.values()), 'NaN or infinite value')} in", NON_FINITE)


def comparison_findings(rows: list[TensorReport], other: str, is_duplicate: bool) -> Iterator[Finding]:
    if is_duplicate:
        message = f"This is a duplicate of {other}: all {plural(len(rows), 'tensor')} that were read are identical."
        yield Finding(WARNING, "weights", message, "If they are two steps of a training run, it has not moved.")
        return
    learned = [row for row in rows if row.name.endswith((".weight", ".bias"))]
    yield from _about(
        NOTE,
        [row.name for row in learned if row.is_unchanged],
        f"Did not move from {other}:",
        "That is right for what is frozen, such as an embedding taken from the target.",
    )
    yield from _about(
        NOTE,
        [row.name for row in rows if row.is_unchanged is None],
        f"Not compared with {other}:",
        "It lacks them, has another shape, or stores them in a way that means something else.",
    )


def _about(severity: Severity, names: list[str], opening: str, consequence: str) -> Iterator[Finding]:
    if names:
        yield Finding(severity, names[0], f"{opening} {join_truncated(names, 6)}.", consequence, tensors=tuple(names))


def _looks_initial(row: TensorReport, values: Statistics, spread: float) -> bool:
    """Whether it fits transformers' normal noise or torch's uniform noise, within four standard errors."""
    count = math.prod(row.shape)
    if len(row.shape) != 2 or count < FEWEST_FOR_NOISE or not values.rms or not values.kurtosis:
        return False
    bound, slack = row.shape[1] ** -0.5, 4 / math.sqrt(2 * count) + 0.001
    is_normal = abs(values.rms / spread - 1) < slack and abs(values.kurtosis - 3) < 4 * math.sqrt(24 / count) + 0.005
    is_uniform = abs(values.rms * math.sqrt(3) / bound - 1) < slack and values.largest < 1.01 * bound
    return is_normal or is_uniform


def _token_map(checkpoint: Checkpoint, vocab_size: int | None) -> Iterator[Finding]:
    """In safetensors, row i of a drafter's own head is the token i + d2t[i]. The review reads a GGUF's map."""
    named = {tensor.name.rpartition(".")[2]: tensor for tensor in checkpoint.tensors}
    if checkpoint.is_gguf or "d2t" not in named or not (offsets := stored_map(checkpoint, named["d2t"].name)):
        return
    drafted = None
    if (marks := named.get("t2d")) and marks.dtype == "BOOL":
        data = checkpoint.files.read(*checkpoint.place_of(marks), marks.size_bytes)
        drafted, vocab_size = {token for token, mark in enumerate(data) if mark}, marks.elements
    ids = ids_of_offsets(offsets)
    faults = {
        "leaves the vocabulary": vocab_size and not all(0 <= token < vocab_size for token in ids),
        "disagrees with t2d": drafted is not None and drafted != set(ids),
        "names a token twice": len(set(ids)) < len(ids),
    }
    looks_like_ids = len(offsets) > 1 and len(set(offsets)) == len(offsets) and min(offsets) >= 0
    holds_ids = "d2t seems to hold token ids, where engines expect offsets"
    consequence = "Almost every draft is the wrong token."
    if looks_like_ids:
        consequence += " Subtract each row's number from it."
    if found := " and ".join(fault for fault, holds in faults.items() if holds):
        yield Finding(ERROR, "d2t", (f"{holds_ids}: " if looks_like_ids else "") + f"i + d2t[i] {found}.", consequence)
    elif looks_like_ids and drafted is None and len(offsets) > FEWEST_FOR_NOISE:
        yield Finding(
            WARNING, "d2t", f"{holds_ids}: no value repeats, so no two of its tokens would be neighbours.", consequence
        )
