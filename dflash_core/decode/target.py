"""A transformers model as a target: score tokens, hand over the tapped layers' outputs, and roll back exactly."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from dflash_core.decode.attention import sharing_key_heads
from dflash_core.decode.buffers import PreallocatedLayer
from dflash_core.decode.fused.network import FusedTarget
from dflash_core.decode.fused.scope import why_not_fused
from dflash_core.decode.hybrid import RecurrentLayers, take_over
from dflash_core.decode.packed import RECURRENT_INPUTS, Product, one_product
from dflash_core.decode.tree import Tree
from dflash_core.errors import InputError
from dflash_core.target.layer_types import FULL, LINEAR, SLIDING

# The hybrids whose linear-attention layers hybrid.py can stand in for.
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
        self.is_hybrid = self.config.model_type in HYBRIDS
        self.positions: int | None = getattr(self.config, "max_position_embeddings", None)
        self.layers = decoder_layers(model)
        self.embedding: Tensor = model.get_input_embeddings().weight
        self.device = self.embedding.device
        self.input_device = torch.device("cpu") if self.device.type == "meta" else self.device
        """An offloaded model's weights are on the meta device between its passes."""
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"

    @cached_property
    def kinds(self) -> list[str]:
        return check_rollback(self.model.config)

    @cached_property
    def has_known_cache(self) -> bool:
        """Whether `new_cache` can stand in for transformers' own."""
        try:
            return bool(self.kinds)
        except InputError:
            return False

    @cached_property
    def why_not_fused(self) -> str | None:
        return why_not_fused(self.model)

    @cached_property
    def fused(self) -> FusedTarget:
        return FusedTarget(self.model)

    @cached_property
    def recurrent_products(self) -> list[Product]:
        return [one_product(each.linear_attn, RECURRENT_INPUTS) for each in self.layers if hasattr(each, "linear_attn")]

    def new_cache(self, capacity: int) -> Any:
        cache: Any = DynamicCache(config=self.model.config)
        for i, (kind, layer) in enumerate(zip(self.kinds, cache.layers, strict=True)):
            if kind != LINEAR:
                cache.layers[i] = PreallocatedLayer(capacity, getattr(layer, "sliding_window", None))
        return cache

    def logits(self, tokens: Tensor, cache: Any, **options: Any) -> Tensor:  # [batch, tokens]
        options |= {self._cache_argument: cache, "use_cache": cache is not None}
        found: Tensor = self.model(tokens.to(self.input_device), **options).logits
        return found

    def forward(self, tokens: Tensor, cache: Any, taps: Sequence[int], **options: Any) -> Scores:
        with self.tapping(taps) as outputs:
            logits = self.logits(tokens[None], cache, **options)[0]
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


def decoder_layers(model: Any) -> Any:
    count = model.config.get_text_config(decoder=True).num_hidden_layers
    stacks = (module for module in model.get_decoder().modules() if isinstance(module, torch.nn.ModuleList))
    if (layers := next((stack for stack in stacks if len(stack) == count), None)) is None:
        raise InputError(
            f"The built-in engine cannot find the {count} layers of this {model.config.model_type} target."
        )
    return layers


class TargetState:
    """One sequence's cache. After `prefill`, each `score` is followed by one `keep`."""

    def __init__(self, target: TargetModel, capacity: int, taps: Sequence[int] = ()) -> None:
        self.target, self.taps, self.length = target, taps, 0
        self.cache = target.new_cache(capacity)
        self.attention = [layer for layer in self.cache.layers if isinstance(layer, PreallocatedLayer)]
        self.recurrent: list[RecurrentLayers] = []

    def prefill(self, tokens: Tensor) -> Scores:
        """Logits of the last position only."""
        scores = self.target.forward(tokens, self.cache, self.taps, logits_to_keep=1)
        self.length = len(tokens)
        if self.target.is_hybrid:
            self.recurrent = take_over(self.target.layers, self.cache.layers)
        return Scores(scores.logits[-1:], scores.taps)

    def score(self, tree: Tree) -> Scores:
        """Run the tree's nodes. Each has the position of its depth, and sees the context and its own ancestors."""
        positions, options = self.length + tree.depths, {}
        if self.recurrent or not tree.is_chain:
            options["position_ids"] = positions[None]
        if not tree.is_chain:
            options["attention_mask"] = self._tree_masks(positions, tree.ancestry)
        with ExitStack() as stack:
            stack.enter_context(sharing_key_heads())
            for group in self.recurrent:
                stack.enter_context(group.scoring(tree))
            return self.target.forward(tree.tokens, self.cache, self.taps, **options)

    def _tree_masks(self, positions: Tensor, ancestry: Tensor) -> Any:
        """A model with several kinds of layer takes a mask for each kind."""
        masks = {
            kind: None if kind == LINEAR else self._tree_mask(layer, positions, ancestry)
            for kind, layer in dict(zip(self.target.kinds, self.cache.layers, strict=True)).items()
        }
        return masks if len(masks) > 1 else next(iter(masks.values()))

    def _tree_mask(self, layer: PreallocatedLayer, positions: Tensor, ancestry: Tensor) -> Tensor:
        past = torch.arange(layer.first_visible, self.length, device=positions.device)
        visible = torch.cat([ancestry.new_ones(len(positions), len(past)), ancestry], dim=1)
        if layer.window:
            visible &= positions[:, None] - torch.cat([past, positions]) < layer.window
        dtype = self.target.embedding.dtype
        return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[None, None]

    def keep(self, path: list[int]) -> Tensor:
        """Of the nodes just scored, keep those at `path` and forget the rest. Returns `path` on the device."""
        device, is_in_a_row = self.target.device, path[-1] == len(path) - 1
        nodes = torch.arange(len(path), device=device) if is_in_a_row else torch.tensor(path, device=device)
        for group in self.recurrent:
            group.keep(nodes)
        positions = self.length + nodes
        for layer in self.attention:
            if not is_in_a_row:
                layer.gather(self.length, positions)
            layer.length = self.length + len(path)
        self.length += len(path)
        return nodes
