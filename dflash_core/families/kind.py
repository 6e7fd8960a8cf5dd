"""What kind of model a checkpoint is. Its tensors decide, never its name; the config decides only without weights."""

import re
from enum import StrEnum
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.table import part_of, pattern_of
from dflash_core.families.tensor_names import plain_name
from dflash_core.parsing.dotted import find


class Kind(StrEnum):
    DFLASH = "dflash"
    DFLASH2 = "dflash2"
    LAGUNA = "laguna"
    DSPARK = "dspark"
    GEMMA4_DSPARK = "gemma4dspark"
    DOMINO = "domino"
    XPRESS = "xpress"
    LILICORR = "lilicorr"
    EAGLE3 = "eagle3"
    MTP = "mtp"
    TARGET = "target"
    UNKNOWN = "unknown"

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def is_modelled(self) -> bool:
        """True if DFlash Lens knows every tensor of this kind."""
        return self in (Kind.DFLASH, Kind.DFLASH2, Kind.DSPARK, Kind.GEMMA4_DSPARK, Kind.EAGLE3)

    @property
    def has_config(self) -> bool:
        """Every drafter but an MTP head, whose settings are its target's."""
        return self.is_drafter and self is not Kind.MTP

    @property
    def is_drafter(self) -> bool:
        return self not in (Kind.TARGET, Kind.UNKNOWN)


_LABELS = {
    Kind.DFLASH: "DFlash drafter",
    Kind.DFLASH2: "DFlash2 drafter",
    Kind.LAGUNA: "Laguna drafter",
    Kind.DSPARK: "DSpark drafter",
    Kind.GEMMA4_DSPARK: "Gemma 4 DSpark drafter",
    Kind.DOMINO: "Domino drafter",
    Kind.XPRESS: "XPress drafter",
    Kind.LILICORR: "LiLiCorr drafter",
    Kind.EAGLE3: "EAGLE-3 drafter",
    Kind.MTP: "MTP head",
    Kind.TARGET: "language model",
    Kind.UNKNOWN: "unrecognised checkpoint",
}
_SIGNATURES = {
    Kind.EAGLE3: r"midlayer\.|layers\.\*\.hidden_norm\.",
    Kind.DSPARK: r"markov_head\.|confidence_head\.",
    Kind.DOMINO: r"prefix_gru\.",
    Kind.XPRESS: r"xpress_head\.",
    Kind.LILICORR: r"lilicorr\.",
    Kind.LAGUNA: r"aux_hidden_norms\.",
    Kind.DFLASH2: r"candidate_selector\.|layers\.\*\.(attention|mlp)_conv\.",
}
_ASSISTANTS_OUTPUT = ("post_projection.weight", "nextn.post_projection.weight")
_GEMMAS_NORM = "layers.*.pre_feedforward_layernorm.weight"
_DRAFTER_KEYS = ("dflash_config", "target_layer_ids", "num_target_layers", "aux_hidden_state_layer_ids")


def is_assistant(checkpoint: Checkpoint) -> bool:
    """True for Gemma 4's MTP drafter, which has the layers and the embedding of a whole model."""
    if not checkpoint.headers:
        return checkpoint.config is not None and "backbone_hidden_size" in checkpoint.config.content
    return any(each.name in _ASSISTANTS_OUTPUT for each in checkpoint.tensors)


def kind_of(checkpoint: Checkpoint) -> Kind:
    if is_assistant(checkpoint):
        return Kind.MTP
    if not checkpoint.headers:
        return kind_of_config(checkpoint.config.content) if checkpoint.config else Kind.UNKNOWN
    names = {plain_name(pattern) for pattern in {pattern_of(weight.name) for weight in checkpoint.weights}}
    if names & {"fc.weight", "hidden_norm.weight"}:
        if checkpoint.gguf_architecture not in (None, "dflash"):  # Forks of llama.cpp have layouts of their own.
            return Kind.EAGLE3 if checkpoint.gguf_architecture == "eagle3" else Kind.UNKNOWN
        for kind, signature in _SIGNATURES.items():
            if any(re.match(signature, name) for name in names):
                return Kind.GEMMA4_DSPARK if kind is Kind.DSPARK and _GEMMAS_NORM in names else kind
        if names & {"hidden_norm.weight", "layers.*.self_attn.q_norm.weight"}:
            return Kind.DFLASH
        return Kind.UNKNOWN
    parts = set(map(part_of, names))
    if "MTP" in parts and not parts & {"MLP", "attention"}:
        return Kind.MTP
    return Kind.TARGET if "embeddings" in parts and parts & {"attention", "linear attention"} else Kind.UNKNOWN


def kind_of_config(document: dict[str, Any]) -> Kind:
    names = f"{document.get('architectures')} {document.get('speculators_model_type')}".lower()
    if "backbone_hidden_size" in document or document.get("speculators_model_type") == "mtp":
        return Kind.MTP
    if "eagle3" in names:
        return Kind.EAGLE3
    if "dflash" not in names and "dspark" not in names and not any(key in document for key in _DRAFTER_KEYS):
        if "draft_vocab_size" in document:  # The EAGLE authors' own configs call themselves LlamaForCausalLM.
            return Kind.EAGLE3
        return Kind.TARGET if "architectures" in document or "model_type" in document else Kind.UNKNOWN
    variant = next((kind for kind in (Kind.GEMMA4_DSPARK, *_SIGNATURES) if kind.value in names), None)
    return variant or (Kind.DFLASH2 if find(document, "dflash_config.selector_rank") else Kind.DFLASH)


def is_language_models_config(document: dict[str, Any]) -> bool:
    """A drafter's config that was written by hand may name a language model's class, but has a drafter's settings."""
    return kind_of_config(document) is Kind.TARGET and not document.keys() & {"block_size", "mask_token_id"}
