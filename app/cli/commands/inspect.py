"""`inspect`."""

from typing import Annotated, Any

from typer import Argument

from dflash_core.checkpoint.table import Row, tensor_rows
from dflash_core.describe.overview import overview
from dflash_core.describe.profile import parameters_of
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
            "parameters": parameters_of(checkpoint),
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
