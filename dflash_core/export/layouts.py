"""The formats that a drafter can be exported in: what each makes of a config, and what it cannot express."""

from enum import StrEnum
from typing import Any

from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.formatting import format_value, join_truncated
from dflash_core.pair.pair import Pair

SOURCE_DTYPES = "dflash_lens.source_dtypes"
"""In a GGUF of ours, the dtype that each tensor had in safetensors."""


class Format(StrEnum):
    DFLASH = "dflash"
    """The layout of the family's own authors."""
    SPECULATORS = "speculators"
    GGUF = "gguf"


class GgufType(StrEnum):
    """The type of a GGUF's matrices."""

    BF16, F16, F32, Q8_0 = "BF16", "F16", "F32", "Q8_0"


_TYPE_OF_DTYPE = {"bfloat16": GgufType.BF16, "float16": GgufType.F16, "float32": GgufType.F32}


def gguf_type_for(pair: Pair, name: str | None, dtype: str = "auto") -> GgufType | None:
    """The type that was named, or else that of a job's dtype. A drafter that is a GGUF already keeps its own."""
    if name is None:
        return None if pair.drafter.checkpoint.is_gguf else _TYPE_OF_DTYPE.get(dtype)
    if name.strip().upper() not in list(GgufType):
        raise InputError(f"A GGUF cannot be written as {format_value(name, 60)}: choose {', '.join(GgufType)}.")
    return GgufType(name.strip().upper())


def formatted(pair: Pair, config: Config, format: Format) -> dict[str, Any]:
    """The content of config.json, or for GGUF the metadata that takes its place."""
    family = config.family
    if format is Format.DFLASH:
        return config.document
    if not config["target_layer_ids"]:
        raise InputError(f"The {format} format needs target_layer_ids, which this config lacks.")
    if format is Format.GGUF:
        return family.gguf.to_metadata(config.stated, pair.target.has_multimodal_rope)
    if not all(map(family.models_architecture, classes := config["architectures"] or ())):
        raise InputError(f"The speculators format would turn {format_value(classes)} into another class.")
    return family.to_speculators(family.layout.read(config.document), pair.target)


def format_warnings(pair: Pair, config: Config, format: Format) -> list[str]:
    """What an export in that format loses."""
    if format is Format.GGUF:
        return [loss.message for loss in config.family.gguf.losses(pair.drafter, config.stated)]
    warnings = [config.family.lost_in_speculators(config.stated)] if format is Format.SPECULATORS else []
    if pair.drafter.checkpoint.is_gguf and any(tensor.block_bits for tensor in pair.drafter.checkpoint.tensors):
        warnings.append("Quantised tensors are unpacked to BF16. That does not bring back what quantising lost.")
    return list(filter(None, warnings))


def require_expressible(pair: Pair, config: Config, format: Format) -> None:
    """A conversion to or from GGUF must understand every tensor."""
    drafter, checkpoint = pair.drafter, pair.drafter.checkpoint
    if not drafter.proof or (format is not Format.GGUF and not checkpoint.is_gguf):
        return
    if not drafter.kind.is_modelled:
        raise InputError(f"A {drafter.kind.label} cannot be converted to or from GGUF here: it is not modelled.")
    if unknown := list(drafter.proof.unaccounted):
        raise InputError(f"{checkpoint.name} has tensors that no conversion knows: {join_truncated(unknown)}.")
    if not checkpoint.is_gguf and any(weight.quantisation for weight in checkpoint.weights):
        raise InputError(f"{checkpoint.name} is quantised for PyTorch. Make the GGUF from the unquantised drafter.")
    for loss in config.family.gguf.losses(drafter, config.stated) if format is Format.GGUF else ():
        if loss.is_fatal:
            raise InputError(f"{loss.message} Without that, almost no draft would be accepted.")
