"""A target's caches at a fixed size and place, for one sequence after another."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dflash_core.decode.fused.network import Mixer, Nodes
from dflash_core.decode.hybrid import RecurrentLayers
from dflash_core.decode.target import Scores, TargetModel
from dflash_core.decode.tree import Tree


class FixedState:
    """After `prefill`, each `score` is followed by one `keep`. Slots past `length` hold what was rejected."""

    def __init__(self, target: TargetModel, capacity: int) -> None:
        self.target, self.network, self.capacity = target, target.fused, capacity
        sizes = (len(self.network.attention), 2, target.config.num_key_value_heads, capacity, self.network.head_dim)
        self.cache = target.embedding.new_zeros(sizes)
        self.slots = torch.arange(capacity, device=target.device)
        self.length = self.slots.new_zeros(1)
        self.recurrent_places = [place for place in range(len(target.layers)) if place not in self.network.attention]
        layers = [target.layers[place] for place in self.recurrent_places]
        self.recurrent = RecurrentLayers(layers, target.recurrent_products) if layers else None
        self._mixers: dict[int, list[Mixer]] = {}

    def prefill(self, tokens: Tensor, taps: Sequence[int]) -> Scores:
        """By transformers, straight into these caches. Logits of the last position only."""
        cache = self.target.new_cache(self.capacity)
        for place, own in zip(self.network.attention, self.cache, strict=True):
            cache.layers[place].use(*own.split(1))
        scores = self.target.forward(tokens, cache, taps, logits_to_keep=1)
        self.length.fill_(len(tokens))
        if self.recurrent:
            self.recurrent.take([cache.layers[place] for place in self.recurrent_places])
        return Scores(scores.logits[-1:], scores.taps)

    def score(self, tree: Tree, taps: Sequence[int], bucket: int) -> Scores:
        """Attention reads the first `bucket` slots, which must have room for the nodes."""
        slots, positions = self.length + self.slots[: len(tree.tokens)], self.length + tree.depths
        in_context = self.slots[:bucket] < self.length
        visible = in_context.repeat(len(slots), 1).index_copy_(1, slots, tree.ancestry)
        masks, sharing = {}, self.target.config.num_attention_heads // self.cache.shape[2]
        for window in {layer.window for layer in self.network.attention.values()}:
            seen = visible
            if window:
                seen = visible & (positions[:, None] - self.slots[:bucket].index_copy(0, slots, positions) < window)
            mask = self.cache.new_full((sharing, *seen.shape), -torch.inf).masked_fill_(seen, 0)
            masks[window] = mask.view(1, 1, -1, bucket)
        if self.recurrent:
            self.recurrent.expect(tree)
        nodes = Nodes(slots, self.network.rotation(positions), masks)
        logits, outputs = self.network(tree.tokens, self._mixers_within(bucket), nodes, taps)
        return Scores(logits, torch.cat([outputs[tap] for tap in taps], dim=1) if taps else None)

    def _mixers_within(self, bucket: int) -> list[Mixer]:
        if bucket not in self._mixers:
            caches = zip(self.network.attention.items(), self.cache[..., :bucket, :], strict=True)
            by_place = {place: layer.on(cache) for (place, layer), cache in caches}
            replacements = self.recurrent.replacements if self.recurrent else []
            by_place |= {place: each.mix for place, each in zip(self.recurrent_places, replacements, strict=True)}
            self._mixers[bucket] = [by_place[place] for place in sorted(by_place)]
        return self._mixers[bucket]

    def keep(self, tree: Tree, path: Tensor) -> Tensor:
        """Keep the nodes at `path`, whose last one is repeated to fill it. Returns how many those are."""
        if self.recurrent:
            self.recurrent.keep(path)
        if not tree.is_chain:
            kept = self.cache.index_select(3, self.length + path)
            self.cache.index_copy_(3, self.length + self.slots[: len(path)], kept)
        count = tree.depths[path[-1:]] + 1
        self.length += count
        return count
