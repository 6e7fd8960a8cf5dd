"""The memory that training a drafter takes on one device, as `adapting/trainer.py` trains it. No target is loaded."""

from dataclasses import dataclass

from dflash_core.config.config import Config
from dflash_core.describe.profile import parameter_count
from dflash_core.formatting import human_bytes
from dflash_core.hardware.cards import Card, describe_cards
from dflash_core.hardware.plan.setting import CUDA_CONTEXT_BYTES
from dflash_core.limits import UNROLLED_DRAFTS, anchors_for
from dflash_core.target.target import Target

VALUE_BYTES = 2
STATE_BYTES = 16
"""For each parameter, in float32: its value, its gradient and AdamW's two averages."""
LOGIT_COPIES = {"dflash": 3, "dspark": 6, "eagle3": 5}
"""The float32 tensors of the logits' shape that each family's loss holds at its peak."""


@dataclass(frozen=True)
class TrainingPlan:
    card: Card
    tokens: int
    parts: dict[str, int]

    @property
    def need_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        return self.need_bytes <= self.card.free_bytes

    @property
    def verdict(self) -> str:
        return (
            f"On sequences of {self.tokens:,} tokens it needs {human_bytes(self.need_bytes)}, and may use "
            f"{human_bytes(self.card.free_bytes)} on {describe_cards([self.card])}."
        )

    def as_json(self) -> dict[str, object]:
        return {"fits": self.fits, "need_bytes": self.need_bytes, "parts": self.parts, "verdict": self.verdict}


def training_plan(config: Config, target: Target, tokens: int, card: Card, answer_tokens: int) -> TrainingPlan:
    """One sequence of `tokens` is in memory at a time, however many there are."""
    hidden, layers, method = config["hidden_size"], config["num_hidden_layers"], config.family.method
    queries, keys = (config[name] * config["head_dim"] for name in ("num_attention_heads", "num_key_value_heads"))
    positions = anchors_for(answer_tokens) * (config["block_size"] or UNROLLED_DRAFTS)
    # A norm keeps its input in float32. Each drafting step of a chain joins the context's keys and values again.
    joins = UNROLLED_DRAFTS if method == "eagle3" else layers
    of_a_token = (len(config["target_layer_ids"]) + 5) * hidden + 8 * layers * keys + 2 * joins * keys
    of_a_position = layers * (
        12 * hidden + 4 * config["intermediate_size"] + 7 * queries + 8 * keys + tokens * queries // keys
    )
    logits = LOGIT_COPIES[method] * 4 * (config["draft_vocab_size"] or target.vocab_size)
    matrices = 1 if target.tie_word_embeddings else 2
    parts = {
        "weights": parameter_count(config.stated) * (STATE_BYTES + VALUE_BYTES),
        "borrowed": matrices * target.vocab_size * hidden * (4 + VALUE_BYTES if card.is_cpu else VALUE_BYTES),
        "activations": (tokens * of_a_token + positions * of_a_position) * VALUE_BYTES + positions * logits,
        "allowance": CUDA_CONTEXT_BYTES,
    }
    return TrainingPlan(card, tokens, parts)
