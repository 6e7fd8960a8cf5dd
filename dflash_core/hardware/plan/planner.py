"""One planner for every engine. It is arithmetic on headers: nothing is downloaded, loaded or measured."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from dflash_core.formatting import human_bytes
from dflash_core.hardware.cards import Card, copies, describe_cards
from dflash_core.hardware.plan.caches import AttentionCache, target_caches
from dflash_core.hardware.plan.methods import LARGEST_PARALLEL_SIZE, SpeculatorMemory, parallel_sizes
from dflash_core.hardware.plan.setting import MOST_REQUESTS, TARGET_WEIGHTS, Allocation, Models, Setting
from dflash_core.hardware.plan.weights import target_weights
from dflash_core.target.quantisation import quantisation_of
from dflash_core.target.target import Target

USUAL_DRAFT_LENGTHS = (1, 3, 7, 15)
ARITHMETIC = "This is arithmetic from the headers and the engines' sizing rules, not a measurement."
QUANTISED_BITS = {8: 8.5, 4: 4.5}
"""What a weight takes with its scales, in the usual formats."""
UNCACHED = AttentionCache(1, 1)
"""A placeholder for a layer whose cache is unknown, so that the weights alone can still show that nothing fits."""


class PlannedEngine(Protocol):
    """What the planner needs of an engine. `engines/engine.py` describes each part."""

    name: str
    label: str
    command_note: str
    is_server: bool
    splits_by_layer: bool

    def allocate(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation: ...

    def obstacle(self, target: Target, setting: Setting, cards: list[Card]) -> str | None: ...

    def command(self, target: Target, drafter_folder: str | None, setting: Setting) -> list[str]: ...


@dataclass(frozen=True)
class Plan:
    engine: PlannedEngine
    target: Target
    speculator: SpeculatorMemory
    setting: Setting
    cards: list[Card]
    """The cards that it may use. `allocation` names those that it does use."""
    refusal: str | None = None
    """Why the engine cannot run the speculator, whatever the setting."""

    @cached_property
    def allocation(self) -> Allocation | None:
        """Where the caches are unknown, this is the least that it needs."""
        weights = target_weights(self.target, self.setting.value_bytes(self.cards[0]))
        if weights is None:
            return None
        caches = target_caches(self.target) or (UNCACHED,) * self.target.num_hidden_layers
        if not any(isinstance(layer, AttentionCache) for layer in caches):
            return None
        return self.engine.allocate(Models(self.target, weights, caches, self.speculator), self.setting, self.cards)

    @cached_property
    def obstacle(self) -> str | None:
        """The reason why it cannot run even with enough memory, or None."""
        return self.engine.obstacle(self.target, self.setting, self.cards) or self.refusal

    @cached_property
    def why_unknown(self) -> str | None:
        """The reason why the memory needed is unknown, or None."""
        if self.allocation is None and not self.target.checkpoint.headers:
            return "This config alone does not give the size of the target's weights. Point at its folder or Hub id."
        if self.allocation is None or target_caches(self.target) is None:
            return "The target's files do not give the size of its caches, or its layers are of a kind not modelled."
        if not self.engine.is_server and quantisation_of(self.target):
            return "transformers may unpack the target's quantised weights, depending on the card and its kernels."
        return None

    @property
    def fits(self) -> bool | None:
        """None where the files do not settle it."""
        if self.obstacle or (self.allocation and not self.allocation.fits):
            return False
        return None if self.why_unknown else True

    @property
    def answer(self) -> str:
        return "cannot run" if self.obstacle else {True: "fits", False: "does not fit", None: "unknown"}[self.fits]

    @property
    def parts(self) -> dict[str, int] | None:
        return self.allocation.parts if self.allocation and not self.why_unknown else None

    @property
    def need_bytes(self) -> int | None:
        return sum(self.parts.values()) if self.parts else None

    @property
    def launch(self) -> Setting:
        """The setting with nothing about memory left to the server's defaults."""
        share = self.allocation.memory_share if self.allocation else self.setting.memory_share
        return self.setting.model_copy(update={"max_sequences": self.setting.request_limit, "memory_share": share})

    def command(self, drafter_folder: str | None) -> list[str]:
        return self.engine.command(self.target, drafter_folder, self.launch)

    def changed(self, **values: object) -> "Plan":
        return replace(self, setting=self.setting.model_copy(update=values))

    def most_requests(self, drafts: int) -> int | None:
        """The most requests at once that fit, with that many drafts a step. The built-in engine takes only one."""
        alone = self.changed(drafts=drafts, concurrency=1, max_sequences=None)
        if not alone.fits or not self.engine.is_server:
            return None if alone.fits is None else int(alone.fits)
        return alone.largest("concurrency", MOST_REQUESTS)

    @property
    def most_requests_by_drafts(self) -> dict[int, int | None]:
        return {drafts: self.most_requests(drafts) for drafts in sorted({*USUAL_DRAFT_LENGTHS, self.setting.drafts})}

    def largest(self, name: str, limit: int) -> int:
        """The largest value of that field, up to `limit`, that fits; or 0."""
        return bisect_left(range(1, limit + 1), True, key=lambda value: not self.changed(**{name: value}).fits)

    @property
    def verdict(self) -> str:
        allocation = self.allocation
        if self.obstacle:
            return self.obstacle
        if allocation is None or self.fits is None:
            return str(self.why_unknown)
        need = f"{'at least ' if self.why_unknown else ''}{human_bytes(allocation.need_bytes)}"
        sizes = (
            f"It needs {need}, and may use {human_bytes(allocation.usable_bytes)} on {describe_cards(allocation.cards)}"
        )
        if self.fits:
            is_one_of_many = self.setting.concurrency > 1 and not (self.engine.is_server or self.setting.is_tracing)
            return f"{sizes}. It takes one request at a time." if is_one_of_many else f"{sizes}."
        if allocation.need_bytes <= allocation.usable_bytes:
            sizes += (
                ", but its memory share is not free"
                if self.engine.is_server
                else ", but its layers cannot be split so that each card fits"
            )
        return f"{sizes}. {self._advice()}"

    def _advice(self) -> str:
        lowered, others = self._lowered(), [*self._more_cards(), *self._quantised()]
        if self.setting.value_bytes(self.cards[0]) == 4 and self.changed(dtype="bfloat16").fits:
            others.insert(0, "bfloat16")
        if any(card.is_busy for card in self.cards):
            others.append("GPUs that other work is not using")
        if self.setting.is_tracing:
            others.append("an approximation that takes the answers from the prompts file")
        if lowered:
            return f"{lowered} Or use {', or '.join(others)}." if others else lowered
        others = others or ["more or larger GPUs, or a quantised target on a server"]
        return f"Lowering the setting is not enough. Use {', or '.join(others)}."

    def _lowered(self) -> str | None:
        setting, is_server = self.setting, self.engine.is_server
        lowerable = {
            "concurrency": ("requests at once", setting.concurrency if is_server else 0),
            "max_sequences": ("request limit", setting.max_sequences or 0),
            "drafts": ("draft length", setting.drafts),
            "tree_budget": ("tree budget", setting.tree_budget),
            "context_length": (
                "context length (prompt and answer)",
                0 if setting.is_tracing else setting.context_length,
            ),
        }
        most = {label: self.largest(name, now) for name, (label, now) in lowerable.items()}
        if changes := [f"the {label} to {value:,}" for label, value in most.items() if value]:
            return f"Lower {', or '.join(changes)}."
        if is_server and self.changed(concurrency=1, max_sequences=None, drafts=1, context_length=512).fits:
            return "Lower several of the requests at once, the draft length and the context length together."
        return None

    def card_counts(self, most: int) -> list[int]:
        """The numbers of cards that the engine can split both models over."""
        if self.engine.splits_by_layer:
            return list(range(1, most + 1))
        return [size for size in parallel_sizes(self.target, self.speculator.config) if size <= most]

    def _more_cards(self) -> list[str]:
        """The fewest of its largest card on which this setting fits."""
        largest = max(self.cards, key=lambda card: card.free_bytes)
        for count in [] if largest.is_cpu else self.card_counts(LARGEST_PARALLEL_SIZE):
            more = replace(self, cards=copies(largest, count)).changed(tensor_parallel_size=count)
            if more.allocation and more.allocation.fits and count > 1:
                return [f"{describe_cards(more.cards)} together"]
        return []

    def _quantised(self) -> list[str]:
        """Only a server keeps a target's layers quantised. Its embedding and head stay as they are."""
        card, allocation = self.cards[0], self.allocation
        weights = target_weights(self.target, value_bytes := self.setting.value_bytes(card))
        if not (self.engine.is_server and allocation and weights):
            return []
        files, layers = self.target.checkpoint, sum(weights.layers)
        bits_now = files.bits_a_weight if files.is_gguf or quantisation_of(self.target) else 8 * value_bytes
        layers = min(layers, allocation.parts[TARGET_WEIGHTS])
        for bits, with_scales in QUANTISED_BITS.items():
            need = allocation.need_bytes - layers * (1 - with_scales / (bits_now or with_scales))
            if need < allocation.need_bytes and need <= allocation.usable_bytes:
                return [f"the target in {bits} bits, which would need an estimated {human_bytes(need)}"]
        return []
