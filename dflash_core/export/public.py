"""The public `export_drafter`: an export of a config that has passed the review."""

import logging
from pathlib import Path

from dflash_core.checkpoint.files import Progress, no_progress
from dflash_core.config.config import Config
from dflash_core.export.export import destination_for, write_export
from dflash_core.export.layouts import Format, gguf_type_for
from dflash_core.pair.pair import Pair
from dflash_core.review.review import review_config
from dflash_core.review.runnable import require_no_errors


def export_drafter(
    pair: Pair,
    config: Config,
    folder: Path,
    *,
    format: Format = Format.DFLASH,
    overwrite: bool = False,
    progress: Progress = no_progress,
    gguf_type: str | None = None,
) -> Path:
    """Write config.json and model.safetensors, or model.gguf. If another drafter is moved aside, a warning says where.

    A config with errors is refused. `gguf_type` is BF16, F16, F32 or Q8_0. Without it, the weights keep their own.
    """
    folder, kind = Path(folder), gguf_type_for(pair, gguf_type)
    destination = destination_for(pair, folder, overwrite)
    require_no_errors(review_config(pair, config), pair)
    exported = write_export(pair, config, destination, Format(format), progress, gguf_type=kind)
    if exported.moved_to:
        logging.getLogger(__name__).warning(exported.summary)
    return folder
