"""`inspect` and `compare`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument

from dflash_core.checkpoint.table import Row, tensor_rows
from dflash_core.describe.overview import overview
from dflash_core.formatting import human_bytes
from dflash_core.pair.pair import open_model
from dflash_lens.app.cli.options import Json
from dflash_lens.app.cli.output import say, show, show_json, table


def inspect(
    path: Annotated[str, Argument(metavar="PATH", help="A file, a folder or a Hub id.")], as_json: Json = False
) -> None:
    """List a checkpoint's tensors, from its headers alone."""
    checkpoint = open_model(path)
    about = overview(checkpoint)
    for remark in (*about.warnings, *checkpoint.notes):
        say(f"note: {remark}")
    if as_json:
        tensors = [{"name": t.name, "dtype": t.dtype, "shape": t.shape} for t in checkpoint.tensors]
        facts: dict[str, Any] = {
            "kind": about.kind,
            "parameters": checkpoint.parameters,
            "size_bytes": checkpoint.size_bytes,
        }
        facts |= {"format": checkpoint.format, "bits_a_weight": checkpoint.bits_a_weight, "traits": about.traits}
        facts |= {"bits_by_dtype": {t.dtype: t.bits for t in checkpoint.tensors}, "metadata": checkpoint.metadata}
        show_json(facts | {"warnings": about.warnings, "unmodelled": about.unmodelled, "tensors": tensors})
        return
    show(", ".join([f"{checkpoint.name}: {about.headline}", *about.traits]))
    rows = [
        [
            r.name,
            r.layers,
            str(list(r.shape)),
            r.dtype,
            _bits(r),
            _count(r.parameters),
            human_bytes(r.size_bytes),
            r.unpacked,
        ]
        for r in tensor_rows(checkpoint, fold=True)
    ]
    if rows:
        show(table([["name", "layers", "shape", "dtype", "bits", "parameters", "size", ""], *rows]))
    if checkpoint.is_gguf:
        show("\n" + table([["metadata", ""], *([key, text[:100]] for key, text in checkpoint.metadata.items())]))


def _bits(row: Row) -> str:
    return "" if row.bits is None else f"{row.bits:.3g}"


def _count(parameters: int | None) -> str:
    return "unknown" if parameters is None else f"{parameters:,}"


def compare(
    a: Annotated[str, Argument(metavar="A", help="A model or a config.")],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    as_json: Json = False,
) -> None:
    """Show two models or configs side by side."""
    from dflash_core.describe import compare as comparing
    from dflash_core.describe.labels import distinct_labels

    both = open_model(a), open_model(b)
    names = distinct_labels({checkpoint.location: checkpoint.name for checkpoint in both})
    first, second = (names[checkpoint.location] for checkpoint in both)
    rows = comparing.compare(*map(comparing.profile_of, both))
    if as_json:
        show_json({"a": first, "b": second, "rows": [asdict(row) for row in rows]})
        return
    marks = {True: "≠", False: "", None: "?"}
    lines = [[marks[r.differs], r.field, *r.texts, r.rule or ""] for r in rows]
    show(table([["", "", first, second, ""], *lines]))
    if not any(row.rule for row in rows):
        show(comparing.similarity_summary(rows, *both))
