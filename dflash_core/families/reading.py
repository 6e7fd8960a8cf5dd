"""Reading a checkpoint as a drafter of its family."""

from functools import lru_cache

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.errors import InputError
from dflash_core.families.common.drafter import DrafterFiles
from dflash_core.families.common.fields import SIZES
from dflash_core.families.common.proof import Proof, prove
from dflash_core.families.kind import Kind, is_language_models_config, kind_of, kind_of_config
from dflash_core.families.registry import FAMILIES, family_of, stated_config
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.jsonfile import JsonFile


def read_drafter(checkpoint: Checkpoint, config: JsonFile | None = None, bare: bool = False) -> DrafterFiles:
    """`config` is used in place of the drafter's own config.json or GGUF metadata, and `bare` ignores that."""
    kind, notes = kind_of(checkpoint), checkpoint.notes
    if config and any(family.gguf.target_layers in config.content for family in FAMILIES):
        raise InputError(f"{config.name} lists GGUF keys, and is not a config.json. Give one in the authors' layout.")
    if not checkpoint.headers:
        require_drafters_config(checkpoint)
        kind = kind if kind.is_drafter else Kind.DFLASH
        return DrafterFiles(checkpoint, kind, family_of(kind), None, config or checkpoint.config, notes)
    _require_drafters_weights(checkpoint, kind)
    proof = prove(checkpoint, kind, family_of(kind))
    own = None if bare else own_config(checkpoint)
    if own and not config and _describes_another_model(own, proof):
        own, notes = None, (*notes, "The config.json beside the drafter is another model's, so it is not used.")
    file = config or own
    if file and kind in family_of(named := kind_of_config(file.content)).may_look_like:
        kind, proof = named, prove(checkpoint, named, family_of(named))
    return DrafterFiles(checkpoint, kind, family_of(kind), proof, file, notes)


def _require_drafters_weights(checkpoint: Checkpoint, kind: Kind) -> None:
    architectures = list(dict.fromkeys(family.gguf.architecture for family in FAMILIES))
    if not kind.is_drafter and checkpoint.gguf_architecture not in (None, *architectures):
        raise InputError(
            f"{checkpoint.name} is not a drafter that we know: its GGUF architecture is "
            f"{checkpoint.gguf_architecture}, and llama.cpp's drafters have {' or '.join(architectures)}."
        )
    if not kind.is_drafter:
        names = join_truncated([format_value(tensor.name) for tensor in checkpoint.tensors], 3) or "none at all"
        raise InputError(
            f"{checkpoint.name} is not a drafter that we know: a DFlash drafter has fc.weight, hidden_norm.weight and "
            f"layers.N tensors. Its tensors: {names}."
        )


def own_config(checkpoint: Checkpoint) -> JsonFile | None:
    return _config_in_metadata(checkpoint) if checkpoint.is_gguf else checkpoint.config


@lru_cache(8)
def _config_in_metadata(checkpoint: Checkpoint) -> JsonFile | None:
    kind = kind_of(checkpoint)
    kind = next((family.kinds[0] for family in FAMILIES if family.gguf.marks(checkpoint)), kind)
    layout = family_of(kind).gguf
    return layout.config_of(checkpoint, kind) if checkpoint.gguf_architecture == layout.architecture else None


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
    if kind_of_config(config.content) is not Kind.TARGET:
        return False
    return stated_config(config.content).values.get("num_hidden_layers") != proof.values.get("num_hidden_layers")
