"""Whether a server can be pointed at a drafter as it is, without an export."""

from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.config.config import Config
from dflash_core.export.layouts import Format
from dflash_core.families.gguf.faults import what_to_mend
from dflash_core.finding import errors
from dflash_core.pair.generate import corrections
from dflash_core.pair.pair import Pair
from dflash_core.review.review import review_config


def servable_name(pair: Pair, config: Config, layout: Format = Format.DFLASH) -> str | None:
    """The drafter's path or Hub id, if it is in that format already, with its weights and this very config."""
    checkpoint, file = pair.drafter.checkpoint, pair.drafter.config
    if layout is Format.GGUF and checkpoint.is_gguf and (folder := checkpoint.files.local_folder):
        is_sound = not (checkpoint.why_unrunnable or what_to_mend(pair.drafter, config.stated, pair.target))
        return str(folder / checkpoint.weight_files[0]) if is_sound else None
    if layout is not Format.DFLASH or checkpoint.found_under:
        return None
    if not checkpoint.headers or file is None or file is not checkpoint.config or file.quirks:
        return None
    has_others = {name for name in checkpoint.files.sizes if name.endswith(".safetensors")} != {
        *checkpoint.weight_files
    }
    if (
        has_others
        or pair.drafter.family.in_own_layout(file.content) is not file.content
        or corrections(pair, config)
        or errors(review_config(pair))
    ):
        return None
    if checkpoint.files.local_folder:
        return str(checkpoint.files.local_folder)
    hub_id = parse_hub_id(checkpoint.location)
    return hub_id.repo if hub_id and not hub_id.revision and not hub_id.path else None
