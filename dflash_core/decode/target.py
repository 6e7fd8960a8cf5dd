"""A transformers model as a target: score tokens, hand over the tapped layers' outputs, and roll back exactly."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from dflash_core.decode.buffers import PreallocatedLayer
from dflash_core.errors import InputError
from dflash_core.pair.spec import FULL, LINEAR, SLIDING

# Hybrids whose recurrent state the tests show to roll back exactly.
HYBRIDS = ("qwen3_5_text", "qwen3_5_moe_text")


class Scores(NamedTuple):
    logits: Tensor  # [tokens, vocabulary]
    taps: Tensor | None  # [tokens, taps * hidden]


def check_rollback(config: Any) -> list[str]:
    """The type of each layer's cache, or a refusal if one of them cannot be rolled back."""
    text = config.get_text_config(decoder=True)
    refusal = f"The built-in engine cannot run {text.model_type} targets"
    kinds = []
    for layer in DynamicCache(config=config).layers:
        kind = {"DynamicLayer": FULL, "DynamicSlidingWindowLayer": SLIDING}.get(type(layer).__name__)
        if kind is None and text.model_type in HYBRIDS:
            recording = getattr(layer, "activate_past_recording", None)
            if not recording or "recurrent_states_to_keep" not in inspect.signature(recording).parameters:
                raise InputError(f"{refusal} with this transformers, which cannot roll them back. Upgrade it to 5.27.")
            kind = LINEAR
        if kind is None or getattr(text, "attention_chunk_size", None):
            raise InputError(
                f"{refusal}: it cannot roll their state back after a rejected draft. Use vLLM or SGLang for them."
            )
        kinds.append(kind)
    if not kinds or config.is_encoder_decoder:
        raise InputError(f"{refusal}, which are not a stack of decoder layers with a cache.")
    return kinds


class TargetModel:
    def __init__(self, model: Any, stop_tokens: frozenset[int] = frozenset()) -> None:
        self.model, self.stop_tokens = model.eval(), stop_tokens
        self.config = model.config.get_text_config(decoder=True)
        self.layers = _decoder_layers(model, self.config.num_hidden_layers)
        self.embedding: Tensor = model.get_input_embeddings().weight
        self.device = self.embedding.device
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"

    def forward(self, tokens: Tensor, cache: Any, taps: Sequence[int], **options: Any) -> Scores:
        options |= {self._cache_argument: cache, "use_cache": cache is not None}
        with self.tapping(taps) as outputs:
            logits = self.model(tokens[None].to(self.device), **options).logits[0]
        joined = torch.cat([outputs[i][0].to(self.device) for i in taps], dim=-1) if taps else None
        return Scores(logits.to(self.device), joined)

    @contextmanager
    def tapping(self, taps: Sequence[int]) -> Iterator[dict[int, Tensor]]:
        """Keeps only these layers' outputs. The last layer's is taken before the final norm, as vLLM takes it."""
        outputs: dict[int, Tensor] = {}

        def keep(index: int, _module: Any, _inputs: Any, output: Any) -> None:
            outputs[index] = output[0] if isinstance(output, tuple) else output

        hooks = [self.layers[i].register_forward_hook(partial(keep, i)) for i in set(taps)]
        try:
            yield outputs
        finally:
            for hook in hooks:
                hook.remove()


def _decoder_layers(model: Any, count: int) -> Any:
    stacks = (module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList))
    if (layers := next((stack for stack in stacks if len(stack) == count), None)) is None:
        raise InputError(
            f"The built-in engine cannot find the {count} layers of this {model.config.model_type} target."
        )
    return layers


class TargetState:
    """One sequence's cache. `drafts` is the most tokens that one rollback may have to undo."""

    def __init__(self, target: TargetModel, capacity: int, taps: Sequence[int] = (), drafts: int = 0) -> None:
        self.target, self.taps, self.drafts, self.length = target, taps, drafts, 0
        self.cache: Any = DynamicCache(config=target.model.config)
        self.kinds = check_rollback(target.model.config) if drafts else []
        for i, layer in enumerate(self.cache.layers):
            if type(layer).__name__ in ("DynamicLayer", "DynamicSlidingWindowLayer"):
                self.cache.layers[i] = PreallocatedLayer(capacity, getattr(layer, "sliding_window", None))

    def prefill(self, tokens: Tensor) -> Scores:
        """Logits of the last position only."""
        scores = self._forward(tokens, logits_to_keep=1)
        if LINEAR in self.kinds:
            # Without the argument, a crop silently restores the state from before the whole block.
            self.cache.activate_past_recording(recurrent_states_to_keep=self.drafts)
        return Scores(scores.logits[-1:], scores.taps)

    def score(self, tokens: Tensor) -> Scores:
        return self._forward(tokens)

    def score_tree(self, tokens: Tensor, depths: Tensor, ancestry: Tensor) -> Scores:
        """Each node stands at its depth and sees the past and its own line of `ancestry` [nodes, nodes]."""
        positions = self.length + depths
        masks = {
            kind: self._tree_mask(layer, positions, ancestry)
            for kind, layer in dict(zip(self.kinds, self.cache.layers, strict=True)).items()
        }
        mask = masks if len(masks) > 1 else next(iter(masks.values()))
        return self._forward(tokens, attention_mask=mask, position_ids=positions[None])

    def _tree_mask(self, layer: PreallocatedLayer, positions: Tensor, ancestry: Tensor) -> Tensor:
        past = torch.arange(layer.first_visible, self.length, device=positions.device)
        visible = torch.cat([ancestry.new_ones(len(positions), len(past)), ancestry], dim=1)
        if layer.window:
            visible &= positions[:, None] - torch.cat([past, positions]) < layer.window
        dtype = self.target.embedding.dtype
        return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[None, None]

    def _forward(self, tokens: Tensor, **options: Any) -> Scores:
        scores = self.target.forward(tokens, self.cache, self.taps, **options)
        self.length += len(tokens)
        return scores

    def keep(self, scored: int, path: list[int]) -> None:
        """Of the `scored` tokens just scored, keep those at `path` and forget the rest."""
        start = self.length - scored
        if path[-1] != len(path) - 1:
            nodes = torch.tensor(path, device=self.target.device) + start
            for layer in self.cache.layers:
                layer.gather(start, nodes)
        self.length = start + len(path)
        if self.drafts:
            self.cache.crop(len(path) - scored)  # Even by 0: that is what clears a hybrid's recorded states.
