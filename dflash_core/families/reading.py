"""Reading a checkpoint as a drafter of its family, with what its tensors prove."""

from collections import Counter
from functools import lru_cache
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.quantised import is_companion
from dflash_core.errors import InputError
from dflash_core.families.base.family import Drafter, Family
from dflash_core.families.base.fields import SIZES
from dflash_core.families.base.proof import OWN_VOCABULARY, Proof, Prover, Shape
from dflash_core.families.kind import Kind, is_language_models_config, kind_of, kind_of_config
from dflash_core.families.registry import FAMILIES, family_of, stated_config
from dflash_core.families.trainer_configs import trainers_config
from dflash_core.formatting import format_value, join_truncated
from dflash_core.parsing.jsonfile import JsonFile


def read_drafter(checkpoint: Checkpoint, config: JsonFile | None = None, bare: bool = False) -> Drafter:
    """`config` is used in place of the drafter's own config.json or GGUF metadata, and `bare` ignores that."""
    kind, notes = kind_of(checkpoint), checkpoint.notes
    if config and any(family.gguf.target_layers in config.content for family in FAMILIES):
        raise InputError(f"{config.name} lists GGUF keys, and is not a config.json. Give one in the authors' layout.")
    if kind is Kind.MTP:
        return Drafter(checkpoint, kind, None, None, notes, family_of(kind))
    if not checkpoint.headers:
        require_drafters_config(checkpoint)
        kind = kind if kind.is_drafter else Kind.DFLASH
        return Drafter(checkpoint, kind, None, config or checkpoint.config, notes, family_of(kind))
    _require_drafters_weights(checkpoint, kind)
    proof = prove(checkpoint, kind, family_of(kind))
    own = None if bare else own_config(checkpoint)
    if own and not config and _describes_another_model(own, proof):
        own, notes = None, (*notes, "The config.json beside the drafter is another model's, so it is not used.")
    file = config or own
    recorded = None if file or bare else trainers_config(checkpoint)
    if (stated := file or recorded) and kind in family_of(named := kind_of_config(stated.content)).may_look_like:
        kind, proof = named, prove(checkpoint, named, family_of(named))
    return Drafter(checkpoint, kind, proof, file, notes, family_of(kind), recorded=recorded)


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


_MAPS = ("d2t", "t2d")
_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def prove(checkpoint: Checkpoint, kind: Kind, family: Family) -> Proof:
    weights = {family.plain_name(weight.name): weight for weight in checkpoint.weights}
    prover = Prover(weights)
    _prove_sizes(prover)
    family.prove_options(prover, kind)
    # A GGUF keeps its norms in F32, whatever the model's dtype.
    typical = [weight for weight in weights.values() if not checkpoint.is_gguf or len(weight.stored.shape) == 2]
    dtypes = Counter(weight.stored.dtype for weight in typical if weight.stored.dtype in _DTYPES)
    for dtype, count in dtypes.most_common(1):
        prover.prove("dtype", _DTYPES[dtype], f"{count} of {len(weights)} weights are {dtype}")
    taps = prover.values.pop("taps", None)
    expected = _expected(family, prover.values | prover.layout, taps)
    required = [name for name in expected if name not in OWN_VOCABULARY]
    shapes = {name: (weights[name].shape, shape) for name, shape in expected.items() if name in weights}
    sound = [weights[name] for name, (found, shape) in shapes.items() if found and found == shape]
    accounted = {w.stored.name for w in sound if w.stored.dtype in _DTYPES or w.quantisation or w.name[-3:] in _MAPS}
    quantised = tuple(weight.name.removesuffix("weight") for weight in sound if weight.quantisation)
    return Proof(
        weights,
        prover.values,
        prover.evidence,
        taps,
        missing=tuple(name for name in required if name not in weights) if kind.is_modelled else (),
        unknown=tuple(name for name in weights if name not in expected),
        misshapen={name: shape for name, (found, shape) in shapes.items() if found and shape and found != shape},
        unaccounted=tuple(
            tensor.name
            for tensor in checkpoint.tensors
            if tensor.name not in accounted and not (is_companion(tensor.name) and tensor.name.startswith(quantised))
        ),
    )


def _expected(family: Family, proven: dict[str, Any], taps: int | None) -> dict[str, Shape | None]:
    """Every tensor that the drafter has or may have. None for a shape that depends on a size that is not proved."""

    def shapes(stand_in: int) -> dict[str, Shape]:
        sizes = dict.fromkeys((*SIZES, "vocab_size"), stand_in) | {"num_hidden_layers": 1} | proven
        hidden, rows, own_rows = sizes["hidden_size"], sizes["vocab_size"], sizes.get("draft_vocab_size", stand_in)
        own = dict(zip(OWN_VOCABULARY, [(rows, hidden), (own_rows, hidden), (own_rows,), (rows,)], strict=True))
        return family.expected_shapes(sizes, taps or stand_in) | own

    first, second = shapes(1), shapes(2)
    return {name: shape if shape == second[name] else None for name, shape in first.items()}


def _prove_sizes(prover: Prover) -> None:
    for tensor in ("hidden_norm", "norm", "input_layernorm", "fc"):
        prover.axis("hidden_size", tensor, 0)
    prover.axis("taps", "fc", 1, per="hidden_size")
    prover.axis("intermediate_size", "mlp.gate_proj", 0)
    prover.axis("intermediate_size", "mlp.down_proj", 1)
    if prover.layers:
        last = max(prover.layers)
        prover.prove("num_hidden_layers", last + 1, f"tensors of layers 0 to {last}")
    prover.axis("head_dim", "self_attn.q_norm", 0)
    prover.axis("head_dim", "self_attn.k_norm", 0)
    prover.axis("num_attention_heads", "self_attn.q_proj", 0, per="head_dim")
    prover.axis("num_attention_heads", "self_attn.o_proj", 1, per="head_dim")
    prover.axis("num_key_value_heads", "self_attn.k_proj", 0, per="head_dim")
    prover.axis("num_key_value_heads", "self_attn.v_proj", 0, per="head_dim")
    if (fused := prover.shapes.get("self_attn.qkv_proj")) and (heads := prover.values.get("num_attention_heads")):
        kv_heads = (fused[0] // prover.values["head_dim"] - heads) // 2
        prover.prove("num_key_value_heads", kv_heads, f"qkv_proj {list(fused)}, less {heads} query heads")
    for tensor in ("embed_tokens", "t2d"):
        prover.axis("vocab_size", tensor, 0)
    prover.axis("draft_vocab_size", "lm_head", 0)
    biased = any(f"self_attn.{p}_proj.bias" in prover.shapes for p in "qkvo")
    prover.prove("attention_bias", biased, f"the attention projections have {'' if biased else 'no '}bias tensors")
