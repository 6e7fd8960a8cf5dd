"""The MTP head of Qwen3.5 and Qwen3.6: one of the target's full-attention layers, on top of its last state."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from transformers import Qwen3_5MoeTextConfig
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5RMSNorm
from transformers.models.qwen3_5_moe.modeling_qwen3_5_moe import Qwen3_5MoeSparseMoeBlock

from dflash_core.decode.drafters.chained import ChainedDrafter, ChainedLayer
from dflash_core.decode.drafters.layers import Attention, Mlp
from dflash_core.families.mtp.head import mtp_spec
from dflash_core.target.target import Target

EXPERTS = "layers.0.mlp.experts."


class MtpDrafter(ChainedDrafter):
    def __init__(self, target: Target) -> None:
        spec, norm = mtp_spec(target), Qwen3_5RMSNorm
        attention = Attention(spec, spec.hidden_size, norm, is_gated=True)
        mlp = _experts(target) if target.num_experts else Mlp(spec)
        super().__init__(spec, ChainedLayer(spec, attention, mlp, norm), norm)
        self.target_norm = norm(spec.hidden_size, spec.rms_norm_eps)
        self.pre_fc_norm_embedding = norm(spec.hidden_size, spec.rms_norm_eps)
        self.pre_fc_norm_hidden = norm(spec.hidden_size, spec.rms_norm_eps)
        self.fc = nn.Linear(2 * spec.hidden_size, spec.hidden_size, bias=False)

    def mix(self, taps: Tensor) -> Tensor:
        normed: Tensor = self.target_norm(taps)
        return normed

    def entry(self, embedded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x = self.fc(torch.cat([self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(state)], dim=-1))
        return self.layer.input_layernorm(x), x


def _experts(target: Target) -> nn.Module:
    return Qwen3_5MoeSparseMoeBlock(Qwen3_5MoeTextConfig.from_dict(deepcopy(target.text_config)))


def with_experts_stacked(weights: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    """Some releases store each expert's three matrices apart. transformers' block takes two stacks."""
    names = [[f"{EXPERTS}{expert}.{part}_proj.weight" for part in ("gate", "up", "down")] for expert in range(count)]
    if not names or not all(name in weights for own in names for name in own):
        return weights
    weights = dict(weights)
    experts = [[weights.pop(name) for name in own] for own in names]
    return weights | {
        f"{EXPERTS}gate_up_proj": torch.stack([torch.cat([gate, up]) for gate, up, _ in experts]),
        f"{EXPERTS}down_proj": torch.stack([down for *_, down in experts]),
    }
