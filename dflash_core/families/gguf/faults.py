"""Faults of a GGUF drafter that lie in the file itself, whatever its config is. An export mends them all."""

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.families.base.family import Drafter
from dflash_core.families.base.gguf_layout import KeyType
from dflash_core.families.base.layout import StatedConfig
from dflash_core.families.gguf.token_map import are_token_ids, ids_of_offsets, stored_map
from dflash_core.formatting import format_value, plural
from dflash_core.target.gguf_config import TOKENS
from dflash_core.target.gguf_tokenizer import MERGES, TOKENIZER_MODEL, token_texts
from dflash_core.target.target import Target


def unloadable_parts(drafter: Drafter) -> dict[str, str]:
    """By key or tensor, why llama.cpp fails on the file."""
    checkpoint, layout = drafter.checkpoint, drafter.family.gguf
    values, metadata = checkpoint.gguf_values, layout.own_metadata(checkpoint)
    required = [*layout.required_keys(metadata), TOKENIZER_MODEL, TOKENS]
    if checkpoint.gguf_value(TOKENIZER_MODEL) == "gpt2":
        required.append(MERGES)
    faults = {key: f"The file has no {key}." for key in required if key not in values}
    if fork := checkpoint.gguf_fork:
        faults["general.architecture"] = f"It is a plain DFlash drafter under a fork's names ({fork})."
    sizes, key = layout.fields_in(metadata), layout.value_length
    usual_length = (sizes["hidden_size"] or 0) // (sizes["num_attention_heads"] or 1)
    if sizes["head_dim"] and (length := metadata.get(key, usual_length)) != sizes["head_dim"]:
        faults[key] = f"{key} comes to {length}, but the key length is {sizes['head_dim']}."
    for key, value in values.items():
        if key in layout.keys and not (wanted := layout.keys[key].type).fits(value):
            faults[key] = f"{key} is stored as {KeyType((value.type,), value.count is not None)}, not as {wanted}."
    for tensor in checkpoint.tensors:
        if (needed := required_type(tensor)) and tensor.dtype != needed:
            faults[tensor.name] = f"{tensor.name} is stored as {tensor.dtype}, and llama.cpp takes only {needed} there."
    return faults


def required_type(tensor: TensorInfo) -> str | None:
    """Only a matrix may be of any type: llama.cpp computes norms and convolutions in F32."""
    return "I64" if tensor.name == "d2t" else None if len(tensor.shape) == 2 else "F32"


def tokenizer_difference(checkpoint: Checkpoint, target: Target) -> str | None:
    """None if every token that both name is the same, which includes a target without tokenizer files."""
    own_tokens = checkpoint.gguf_values.get(TOKENS)
    if own_tokens is None or own_tokens == target.checkpoint.gguf_values.get(TOKENS):
        return None
    own, theirs = token_texts(checkpoint), token_texts(target.checkpoint)
    if not (differing := [i for i, text in theirs.items() if own.get(i, text) != text]):
        return None
    first = min(differing)
    return (
        f"The drafter's tokenizer differs from the target's in {plural(len(differing), 'token')}: {first} is "
        f"{format_value(own[first], 40)} in the drafter, and {format_value(theirs[first], 40)} in the target."
    )


def map_holds_offsets(checkpoint: Checkpoint, vocab_size: int) -> bool:
    values = stored_map(checkpoint) or []
    return not are_token_ids(values, vocab_size) and are_token_ids(ids_of_offsets(values), vocab_size)


def what_to_mend(drafter: Drafter, config: StatedConfig, target: Target) -> list[str]:
    """The parts that an export under `config` would change."""
    checkpoint = drafter.checkpoint
    return [
        *drafter.family.gguf.differing_fields(checkpoint, config),
        *unloadable_parts(drafter),
        *(["tokenizer"] if tokenizer_difference(checkpoint, target) else []),
        *(["d2t"] if map_holds_offsets(checkpoint, target.vocab_size) else []),
    ]
