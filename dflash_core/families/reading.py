"""Reading a checkpoint as a drafter of its family."""

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import InputError
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.gguf_layout import ARCHITECTURE, TARGET_LAYERS, config_in_metadata
from dflash_core.families.common.layout import read_stated
from dflash_core.families.common.proof import Proof, prove
from dflash_core.families.kind import Kind, is_language_models_config, kind_of, kind_of_config
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.jsonfile import JsonFile


def read_drafter(checkpoint: Checkpoint, config: JsonFile | None = None, bare: bool = False) -> DrafterFiles:
    """`config` is used in place of the drafter's own config.json or GGUF metadata, and `bare` ignores that."""
    kind, notes = kind_of(checkpoint), checkpoint.notes
    if config and TARGET_LAYERS in config.content:
        raise InputError(f"{config.name} lists GGUF keys, and is not a config.json. Give one in the authors' layout.")
    if not checkpoint.headers:
        require_drafters_config(checkpoint)
        kind = kind if kind.is_drafter else Kind.DFLASH
        return DrafterFiles(checkpoint, kind, None, config or checkpoint.config, notes)
    if not kind.is_drafter and checkpoint.gguf_architecture not in (None, ARCHITECTURE):
        raise InputError(
            f"{checkpoint.name} is not a drafter that we know: its GGUF architecture is "
            f"{checkpoint.gguf_architecture}, and llama.cpp's DFlash drafters have {ARCHITECTURE}."
        )
    if not kind.is_drafter:
        names = join_truncated([format_value(tensor.name) for tensor in checkpoint.tensors], 3) or "none at all"
        raise InputError(
            f"{checkpoint.name} is not a drafter that we know: a DFlash drafter has fc.weight, hidden_norm.weight and "
            f"layers.N tensors. Its tensors: {names}."
        )
    proof = prove(checkpoint, kind)
    own = None if bare else own_config(checkpoint)
    if own and not config and _describes_another_model(own, proof):
        own, notes = None, (*notes, "The config.json beside the drafter is another model's, so it is not used.")
    file = config or own
    if kind is Kind.DFLASH and file and kind_of_config(file.content) is Kind.DSPARK:
        kind, proof = Kind.DSPARK, prove(checkpoint, Kind.DSPARK)  # Without a Markov head, its tensors are DFlash's.
    return DrafterFiles(checkpoint, kind, proof, file, notes)


def own_config(checkpoint: Checkpoint) -> JsonFile | None:
    return config_in_metadata(checkpoint) if checkpoint.gguf_architecture == ARCHITECTURE else checkpoint.config


def require_drafters_config(checkpoint: Checkpoint) -> None:
    """For a checkpoint without weights: raise InputError unless its config describes a drafter."""
    content = checkpoint.config.content if checkpoint.config else {}
    if is_language_models_config(content):
        raise InputError(
            f"{checkpoint.name} is a language model's config, not a drafter's: it has no dflash_config, "
            "target_layer_ids or block_size. Give it as the target."
        )
    if not kind_of_config(content).is_drafter and not content.keys() & {*SIZES, "block_size", "mask_token_id"}:
        keys = join_truncated([format_value(key) for key in content], 3) or "none"
        raise InputError(f"{checkpoint.name} is not a drafter's config: it states none of its sizes. Its keys: {keys}.")


def _describes_another_model(config: JsonFile, proof: Proof) -> bool:
    """True for a target's config.json. Users often copy a drafter into its target's folder."""
    depth = read_stated(config.content).values.get("num_hidden_layers")
    return kind_of_config(config.content) is Kind.TARGET and depth != proof.values.get("num_hidden_layers")
