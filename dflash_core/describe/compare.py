"""Two profiles side by side, with what each difference means."""

from dataclasses import dataclass
from typing import Any

from dflash_core.checkpoint.digest import known_checkpoint_digest
from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.describe.profile import Profile, drafter_profile, target_profile
from dflash_core.errors import InputError
from dflash_core.families.kind import kind_of
from dflash_core.families.reading import read_drafter
from dflash_core.formatting import format_value, join_truncated
from dflash_core.origins import Origin
from dflash_core.target.target import read_target

UNKNOWN = "unknown"
MUST_MATCH = ("hidden_size", "vocab_size")
_OWN_ATTENTION = "The drafter has its own attention. Never copy the target's."
_FOLLOWS_HEADS = "Follows from each model's own heads."

# For each figure, why a drafter's must equal its target's, or need not.
REASONS = {
    "kind": "",
    "hidden_size": "The drafter reads the target's hidden states and uses its embedding and head.",
    "vocab_size": "Drafts are the target's token ids.",
    "intermediate_size": "The drafter has its own MLPs.",
    "num_hidden_layers": "A drafter is fast because it is shallow.",
    "layer_types": "The drafter reads layer outputs, whatever made them.",
    "sliding_window": "Each model has its own window, if any.",
    "num_attention_heads": _OWN_ATTENTION,
    "num_key_value_heads": _OWN_ATTENTION,
    "head_dim": _OWN_ATTENTION,
    "q_proj": "Heads × head_dim rows; twice that where the target gates its attention.",
    "k_proj": "KV heads × head_dim rows, which can agree by chance.",
    "v_proj": _FOLLOWS_HEADS,
    "o_proj": _FOLLOWS_HEADS,
    "rope_theta": "Usually the target's, but it must be what the drafter was trained with.",
    "rope_scaling": "It must be what the drafter was trained with.",
    "partial_rotary_factor": "Drafters turn the whole head. Inheriting the target's ruins acceptance.",
    "rms_norm_eps": "Usually the target's; each model has its own norms.",
    "attention_bias": "",
    "is_causal": "",
    "causal layers": "",
    "target_layer_ids": "",
    "mask_token_id": "",
    "block_size": "",
    "sample_from_anchor": "",
    "markov_rank": "",
    "markov_head_type": "",
    "norm_before_residual": "",
    "parameters": "The smaller the drafter, the cheaper each draft.",
    "format": "llama.cpp loads GGUF, and the other engines safetensors.",
    "stored as": "Each model is quantised on its own, if at all.",
    "bits a weight": "Replay shows what fewer bits cost a drafter in acceptance.",
    "attention parameters a layer": _FOLLOWS_HEADS,
    "linear attention parameters a layer": "Only hybrid targets have such layers.",
    "MLP parameters a layer": "Follows from each model's own MLP size.",
    "fc parameters": "Only a drafter has fc, which mixes the tapped layers.",
    "embeddings parameters": "A drafter usually borrows the target's.",
    "output head parameters": "A drafter usually borrows the target's. A tied head is stored once, as the embedding.",
    "vision parameters": "Drafting does not use the vision tower.",
    "MTP parameters": "The target's own small drafter. The Choose page sets it against this one.",
}


@dataclass(frozen=True)
class Comparison:
    field: str
    a: Any
    b: Any
    differs: bool | None
    """None if either is unknown."""
    rule: str | None
    """Between a drafter and a target: `must match` or `may differ`."""
    why: str | None
    a_unsure: Origin | None = None
    b_unsure: Origin | None = None
    """Set where the figure is a guess or a tie."""

    @property
    def texts(self) -> list[str]:
        sides = ((self.a, self.a_unsure), (self.b, self.b_unsure))
        return [figure_text(value) + (f" ({origin})" if origin else "") for value, origin in sides]


def profile_of(checkpoint: Checkpoint) -> Profile:
    if not kind_of(checkpoint).is_drafter:
        return target_profile(read_target(checkpoint))
    drafter = read_drafter(checkpoint)
    return drafter_profile(drafter)


def compare(a: Profile, b: Profile) -> list[Comparison]:
    is_pair, rows = a.is_drafter != b.is_drafter, []
    for name, why in REASONS.items():
        first, second = a.figures.get(name, UNKNOWN), b.figures.get(name, UNKNOWN)
        drafters_only = not why
        empty = all(value in (0, UNKNOWN) for value in (first, second)) and name not in ("parameters", "attention_bias")
        if empty or (drafters_only and not (a.is_drafter and b.is_drafter)):
            continue
        differs = None if UNKNOWN in (first, second) else first != second
        rule = "must match" if name in MUST_MATCH else "may differ"
        unsure = a.unsure.get(name), b.unsure.get(name)
        differs = None if any(unsure) and not is_pair else differs  # Two drafters may differ where a guess agrees.
        rows.append(
            Comparison(name, first, second, differs, rule if is_pair else None, why if is_pair else None, *unsure)
        )
    return rows


def settings_summary(rows: list[Comparison]) -> str:
    differing = [row.field for row in rows if row.differs]
    return f"They differ in {join_truncated(differing, 30)}." if differing else "Their known sizes and settings agree."


def files_summary(a: Checkpoint, b: Checkpoint) -> str | None:
    """Whether their weight files are identical. None unless both have been hashed."""
    if not (a.headers and b.headers):
        return "A config has no weights to compare."
    try:
        first, second = known_checkpoint_digest(a), known_checkpoint_digest(b)
    except InputError:
        return None
    if first is None or second is None:
        return None
    if first == second:
        return f"Their weight files are identical (SHA-256 {first[:12]})."
    return f"Their weight files differ (SHA-256 {first[:12]} against {second[:12]})."


def figure_text(value: Any) -> str:
    if value is None:
        return "none"
    if type(value) is int:
        return f"{value:,}"
    return value if isinstance(value, str) else format_value(value)
