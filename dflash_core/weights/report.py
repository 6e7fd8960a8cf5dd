"""Every tensor's statistics, and what they show."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

from pydantic import BaseModel

from dflash_core.checkpoint.files import Progress
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.stamps import weight_stamps
from dflash_core.checkpoint.table import layer_of, part_of
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.checkpoint.value_faults import remember_faults
from dflash_core.checkpoint.values import is_readable, stored_pieces
from dflash_core.errors import InputError
from dflash_core.finding import NOTE, Finding, errors, worst_first
from dflash_core.formatting import join_truncated, plural
from dflash_core.weights.changes import Change, change, counterparts
from dflash_core.weights.findings import comparison_findings, non_finite_values, value_findings
from dflash_core.weights.rows import TensorReport
from dflash_core.weights.statistics import statistics


class WeightsReport(BaseModel, frozen=True):
    tensors: list[TensorReport]
    findings: list[Finding]
    is_duplicate: bool | None = None
    """Whether every tensor that was looked at equals the other checkpoint's. None without another."""

    @property
    def verdict(self) -> str:
        counts = Counter(each.severity for each in self.findings if each.severity is not NOTE)
        faults = " and ".join(plural(count, severity) for severity, count in counts.items()) or "no fault"
        read = sum(row.values is not None for row in self.tensors)
        verdict = f"The values of {plural(read, 'tensor')} show {faults}."
        moved = [row for row in self.tensors if row.is_unchanged is False]
        known = sorted((row.relative_change, row.name) for row in moved if row.relative_change is not None)
        if not known:
            return f"{verdict} {len(moved):,} moved." if moved else verdict
        middle, (most, name) = median(share for share, _ in known), known[-1]
        shares = f"by a median of {100 * middle:.3g}% and at most {100 * most:.3g}% ({name})"
        if unknown := len(moved) - len(known):
            return f"{verdict} {len(moved):,} moved: {len(known):,} {shares}, and {unknown:,} by no finite share."
        return f"{verdict} {len(moved):,} moved, {shares}."


def read_values(
    checkpoint: Checkpoint,
    progress: Progress,
    other: Checkpoint | None = None,
    layers: Collection[int] = (),
    vocab_size: int | None = None,
) -> WeightsReport:
    """With `layers`, only their tensors are read. `vocab_size` is the target's, where it is known."""
    folder, other_folder = checkpoint.fetch(progress), other and other.fetch(progress)
    stamps, other_stamps = weight_stamps([checkpoint]), weight_stamps(filter(None, [other]))
    tensors, matches = _in_layers(checkpoint, layers), counterparts(checkpoint, other) if other else {}
    if not tensors:
        raise InputError(f"{checkpoint.name} has no tensors{f' in the layers {list(layers)}' if layers else ''}.")
    total, done = sum(tensor.size_bytes for tensor in tensors), 0

    def advance(size_bytes: int) -> None:
        nonlocal done
        progress(f"Reading the values of {checkpoint.name}", (done := done + size_bytes) / total)

    rows = []
    for tensor in tensors:
        found, moved = None, Change()
        if is_readable(tensor):
            found = statistics(checkpoint, folder, tensor, advance)
            if other and other_folder and (match := matches.get(tensor.name)) and is_readable(match):
                moved = change((checkpoint, folder, tensor), (other, other_folder, match))
        rows.append(TensorReport.of(tensor, found, moved))
    findings = [*value_findings(checkpoint, rows, vocab_size), *_copies(checkpoint, folder, rows)]
    remember_faults(checkpoint, errors(findings), stamps)
    if other is None:
        return WeightsReport(tensors=rows, findings=worst_first(findings))
    is_duplicate = all(row.is_unchanged for row in rows) and len(rows) == len(_in_layers(other, layers))
    findings += comparison_findings(rows, other.name, is_duplicate)
    broken = {matches[row.name].name: row.non_finite_in_other for row in rows if row.non_finite_in_other}
    remember_faults(other, list(non_finite_values(broken)), other_stamps)
    findings += [replace(each, message=f"{other.name} has {each.message}") for each in non_finite_values(broken)]
    return WeightsReport(tensors=rows, findings=worst_first(findings), is_duplicate=is_duplicate)


def _in_layers(checkpoint: Checkpoint, layers: Collection[int]) -> list[TensorInfo]:
    def is_wanted(name: str) -> bool:
        return layer_of(name) in layers and part_of(name) not in ("vision", "audio", "MTP")

    return [tensor for tensor in checkpoint.tensors if not layers or is_wanted(tensor.usual_name)]


def _copies(checkpoint: Checkpoint, folder: Path, rows: list[TensorReport]) -> Iterator[Finding]:
    """Matrices with equal statistics are hashed, to see whether they are the same."""
    tensors, alike, same = {tensor.name: tensor for tensor in checkpoint.tensors}, defaultdict(list), defaultdict(list)
    for row in rows:
        if len(row.shape) > 1 and (values := row.values) and values.min != values.max:
            alike[row.shape, row.dtype, values.rms, values.mean].append(row.name)
    for name in (name for names in alike.values() if len(names) > 1 for name in names):
        digest = hashlib.sha256()
        for piece in stored_pieces(checkpoint, folder, tensors[name]):
            digest.update(piece)
        same[digest.digest()].append(name)
    if copies := [" = ".join(names[:3]) for names in same.values() if len(names) > 1]:
        consequence = (
            "That is right for a head that is tied to the embedding. Layers that are copies were not trained apart."
        )
        field = copies[0].partition(" = ")[0]
        yield Finding(NOTE, field, f"These tensors are duplicates: {join_truncated(copies)}.", consequence)
