"""An adaptation's trace, and the acceptance of any weights on a part of it."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from dflash_core.adapting.request import AdaptRequest, decisive_guesses
from dflash_core.adapting.splitting import Part
from dflash_core.adapting.verdict import Lengths
from dflash_core.calibration.verdict import USEFUL_LENGTH
from dflash_core.config.config import Config
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.errors import InputError
from dflash_core.pair.pair import Pair
from dflash_core.replay.replay import Shortlist, step_counts
from dflash_core.replay.trace import Trace
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.runs.reporter import Reporter


class Replayer:
    def __init__(self, request: AdaptRequest, pair: Pair, config: Config, reporter: Reporter, needs_last: bool) -> None:
        """Records the trace, with the target's last layer too if `needs_last`. The target is unloaded after that."""
        self.request, self.pair, self.config, self.reporter = request, pair, config, reporter
        self.trace, self.drafts = Trace(pair.target, request, reporter), config.spec.drafts
        self.layers = sorted(
            {*config.spec.target_layer_ids, *([pair.target.num_hidden_layers - 1] if needs_last else [])}
        )
        if guessed := decisive_guesses(config):
            self._require_working(guessed)
        self._load(range(len(request.prompts)))

    def _load(self, indexes: Sequence[int]) -> None:
        self.sequences = {each.index: each for each in self.trace.sequences(self.layers, indexes)}
        self.embedding, self.head = self.trace.embedding_and_lm_head()
        self.fast_head = fast_linear(self.head)

    def _require_working(self, guessed: Collection[str]) -> None:
        """A few prompts tell, so the others are not traced for nothing. Other traffic may show that it does work."""
        parts = [self.request.indexes(Part.CHOOSE), self.request.indexes(Part.JUDGE, is_other=True)]
        self._load([index for part in parts for index in part])
        length = max(each.estimate.value for each in self.lengths(self.weights_of(self.pair), *parts) if each)
        del self.embedding, self.head, self.fast_head  # The target needs the memory again.
        if length < USEFUL_LENGTH:
            raise InputError(
                f"Nothing was trained. The config only guesses {' and '.join(guessed)}, and the drafter's acceptance "
                f"length is {length:.2f} at best. Training would hide a wrong setting, and waste what the drafter has "
                "learnt. Calibrate it first, on prompts like those that it was trained on, and adapt under that config."
            )

    def part(self, part: Part, is_other: bool = False) -> list[TracedPrompt]:
        return [self.sequences[index] for index in self.request.indexes(part, is_other)]

    def weights_of(self, pair: Pair, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        return read_weights(pair.drafter, self.head.new_empty(0, dtype=dtype), self.reporter.stage)

    @torch.inference_mode()
    def lengths(self, weights: dict[str, Tensor], *parts: list[int]) -> list[Lengths | None]:
        """For each list of prompts' indexes. None for an empty one."""
        placed = {name: w.to(self.head.dtype) if w.is_floating_point() else w for name, w in weights.items()}
        proposer = build_proposer(self.config.spec, placed, self.embedding, self.fast_head)

        def of(indexes: list[int]) -> Lengths:
            sequences = [self.sequences[index] for index in indexes]
            shortlist = Shortlist(proposer, placed.get("lm_head.weight", self.head), sequences)
            counts = step_counts(Speculation(proposer, self.drafts), shortlist, sequences, self.request.max_new_tokens)
            tokens, steps = Counter[int](), Counter[int]()
            for index, own_tokens, own_steps in zip(indexes, *counts, strict=True):
                tokens[self.request.placements[index].group] += int(own_tokens)
                steps[self.request.placements[index].group] += int(own_steps)
            return Lengths(tokens=list(tokens.values()), steps=list(steps.values()))

        return [of(indexes) if indexes else None for indexes in parts]
