"""EAGLE-3's layer, whose attention reads a token's embedding beside a mix of several target layers."""

import torch
from torch import Tensor, nn

from dflash_core.decode.drafters.chained import ChainedDrafter, ChainedLayer
from dflash_core.decode.drafters.layers import Attention, Mlp
from dflash_core.families.eagle3.layout import Eagle3Spec
from dflash_core.target.layer_types import SLIDING


class Eagle3Drafter(ChainedDrafter):
    spec: Eagle3Spec

    def __init__(self, spec: Eagle3Spec, has_head_norms: bool = False) -> None:
        hidden, taps, eps = spec.hidden_size, len(spec.target_layer_ids), spec.rms_norm_eps
        attention = Attention(spec, 2 * hidden, nn.RMSNorm if has_head_norms else nn.Identity)
        super().__init__(spec, ChainedLayer(spec, attention, Mlp(spec), nn.RMSNorm), nn.RMSNorm)
        self.layer.hidden_norm = nn.RMSNorm(hidden, eps)
        self.fc = nn.Linear(taps * hidden, hidden, bias=False)
        self.input_norm = nn.RMSNorm(taps * hidden, eps) if spec.norm_before_fc else nn.Identity()
        self.fc_norm = nn.ModuleList(nn.RMSNorm(hidden, eps) for _ in range(taps * spec.fc_norm))

    def mix(self, taps: Tensor) -> Tensor:
        taps = self.input_norm(taps)
        if self.fc_norm:
            parts = zip(self.fc_norm, taps.chunk(len(self.fc_norm), dim=-1), strict=True)
            taps = torch.cat([norm(part) for norm, part in parts], dim=-1)
        mixed: Tensor = self.fc(taps)
        return mixed

    @property
    def mixes_linearly(self) -> bool:
        return not (self.spec.norm_before_fc or self.spec.fc_norm)

    def entry(self, embedded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.layer.get_submodule("hidden_norm")(state)
        joined = torch.cat([self.layer.input_layernorm(embedded), normed], dim=-1)
        return joined, normed if self.spec.norm_before_residual else state

    @property
    def feeds_back_normed(self) -> bool:
        return self.spec.norm_output

    @property
    def window(self) -> int | None:
        return self.spec.sliding_window if SLIDING in self.spec.layer_types else None
