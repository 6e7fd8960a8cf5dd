"""`compare`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from dflash_core.describe import compare as comparing
from dflash_core.describe.labels import distinct_labels
from dflash_core.pair.pair import open_model
from dflash_lens.app.cli.options import Json
from dflash_lens.app.cli.output import show, show_json, table


def compare(
    a: Annotated[str, Argument(metavar="A", help="A model or a config.")],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    as_json: Json = False,
) -> None:
    """Show two models or configs side by side."""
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
        files = comparing.files_summary(*both) or "The values of their weights were not compared."
        show(f"{comparing.settings_summary(rows)} {files}")
