"""A one-line summary of a checkpoint, with its traits and warnings."""

from dataclasses import dataclass

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import part_of, stored_as
from dflash_core.describe.profile import parameters_of
from dflash_core.families.kind import Kind, kind_of
from dflash_core.families.mtp.head import bundled_dspark_drafts, own_head
from dflash_core.families.reading import prove
from dflash_core.families.registry import family_of
from dflash_core.formatting import human_bytes, join_truncated, plural
from dflash_core.target.target import Target, read_target


@dataclass(frozen=True)
class Overview:
    kind: Kind
    headline: str
    traits: list[str]
    warnings: list[str]
    unmodelled: list[str]
    """Tensors that its family is not known to have."""


def overview(checkpoint: Checkpoint) -> Overview:
    kind = kind_of(checkpoint)
    warnings = [header.damage for header in checkpoint.headers if header.damage]
    if checkpoint.config and checkpoint.config.quirks:
        quirks = " and ".join(checkpoint.config.quirks)
        warnings.append(f"{checkpoint.config.name} has {quirks}. It was read here, but engines cannot parse it.")
    traits = sorted({f"quantised: {weight.quantisation}" for weight in checkpoint.weights if weight.quantisation})
    if architecture := checkpoint.gguf_fork or checkpoint.gguf_architecture:
        traits = [f"GGUF ({architecture}), {stored_as(checkpoint)}, {checkpoint.bits_a_weight} bits a weight"]
    unmodelled: list[str] = []
    if kind is Kind.TARGET:
        target = read_target(checkpoint)
        traits += _target_traits(target)
        warnings += filter(None, [target.missing_mtp])
        if checkpoint.unindexed_files:
            warnings.append(f"Its index leaves out {checkpoint.unindexed_files[0]}, so engines miss its MTP head.")
    elif kind.has_config and checkpoint.headers:
        proof = prove(checkpoint, kind, family_of(kind))
        unmodelled = [proof.weights[name].name for name in proof.unknown]
        parts = {
            "attention_bias": "attention biases",
            "attention_sink_bias": "attention sinks",
            "draft_vocab_size": "its own head",
        }
        traits += [trait for name, trait in parts.items() if proof.values.get(name)]
    if unmodelled:
        warnings.append(
            f"DFlash Lens does not model {plural(len(unmodelled), 'tensor')} of it: {join_truncated(unmodelled)}."
        )
    return Overview(kind, f"{kind.label}, {_size(checkpoint)}", traits, warnings, unmodelled)


def _size(checkpoint: Checkpoint) -> str:
    count = parameters_of(checkpoint)
    if not checkpoint.headers:
        return f"config only, {plural(count, 'parameter') if count else 'parameters unknown'}"
    parameters = "parameters unknown (packed)" if count is None else plural(count, "parameter")
    return f"{plural(len(checkpoint.tensors), 'tensor')}, {parameters}, {human_bytes(checkpoint.size_bytes)}"


def _target_traits(target: Target) -> list[str]:
    checkpoint = target.checkpoint
    parts = {part_of(tensor.usual_name) for tensor in checkpoint.tensors}
    traits = {
        "hybrid": target.recurrent_layers,
        "sliding window": target.sliding_window,
        "mixture of experts": target.num_experts,
        "latent attention (MLA)": target.kv_lora_rank,
        "multimodal": "vision" in parts or "vision_config" in target.text_config,
        "tied embeddings": target.tie_word_embeddings,
        "its own DSpark drafter" if bundled_dspark_drafts(target) else "its own MTP head": own_head(target).layers,
        "quantised": target.quantization and not any(weight.quantisation for weight in checkpoint.weights),
    }
    return [trait for trait, holds in traits.items() if holds]
