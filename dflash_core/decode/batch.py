"""Several prompts answered at once, with their layers' outputs handed over as they arise."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from dflash_core.decode.attention import sharing_key_heads
from dflash_core.decode.buffers import PreallocatedLayer
from dflash_core.decode.sampling import TokenChooser, top_rows
from dflash_core.decode.steps import until_stop
from dflash_core.decode.target import TargetModel
from dflash_core.limits import PASS_TOKENS
from dflash_core.runs.request import Sampling

Found = tuple[int, Tensor | list[int]]
"""A row, with the outputs [positions, layers, hidden] of its next positions, or at its end with its answer."""


class Asked(NamedTuple):
    tokens: list[int]
    layers: list[int]
    sampling: Sampling


class Batch:
    def __init__(self, target: TargetModel, asked: Sequence[Asked], limit: int) -> None:
        """`asked` is sorted by length. With a `limit` of 0 the tokens are only read."""
        self.target, self.asked, self.limit, self.device = target, asked, limit, target.input_device
        self.layers = sorted({layer for each in asked for layer in each.layers})
        self.places = [[self.layers.index(layer) for layer in each.layers] for each in asked]
        self.choosers = [TokenChooser(each.sampling, limit + 1, self.device) for each in asked]

    @torch.inference_mode()
    def run(self) -> Iterator[Found]:
        """Each row gets the tokens that live decoding would give it. Its answer's last token has no outputs."""
        if not self.target.has_known_cache or len(self.asked[0].tokens) < 2:
            yield from self._by_transformers()
        elif self.limit:
            lengths = [len(each.tokens) - 1 for each in self.asked]
            cache = self.target.new_cache(lengths[-1] + self.limit)
            yield from self._prefill([each.tokens[:-1] for each in self.asked], cache)
            yield from self._decode(cache, lengths)
        else:
            yield from self._prefill([each.tokens for each in self.asked], None)
            yield from ((row, []) for row in range(len(self.asked)))

    def _prefill(self, prompts: list[list[int]], joint: Any) -> Iterator[Found]:
        """What all prompts begin with is read once. `joint` gets their caches, padded on the left to end together."""
        if len(prompts) == 1:
            yield from self._read(self.target.new_cache(len(prompts[0])) if joint is None else joint, prompts, [[0]])
            return
        differences = (place for place, column in enumerate(zip(*prompts, strict=False)) if len(set(column)) > 1)
        shared = min(next(differences, len(prompts[0])), len(prompts[0]) - 1)
        start = self.target.new_cache(shared)
        yield from self._read(start, [prompts[0][:shared]], [range(len(prompts))])
        for rows in self._groups([len(prompt) - shared for prompt in prompts]):
            cache = _repeated(start, len(rows), len(prompts[rows[-1]]))
            yield from self._read(cache, [prompts[row][shared:] for row in rows], [[row] for row in rows])
            if joint is not None:
                _join(joint, cache, rows, [len(prompt) for prompt in prompts])

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """Rows that are read together. Padding would enter a recurrent state, so a hybrid's have one length."""
        for _, alike in groupby(range(len(lengths)), lambda row: self.target.is_hybrid and lengths[row]):
            group: list[int] = []
            for row in alike:
                if group and (len(group) + 1) * lengths[row] > PASS_TOKENS // 2:
                    yield group
                    group = []
                group.append(row)
            yield group

    def _read(self, cache: Any, texts: list[list[int]], owners: Sequence[Sequence[int]]) -> Iterator[Found]:
        """Add `texts` to the cache, in pieces. Each one's outputs go to its owners, which are rows of the batch."""
        padded = pad_sequence([torch.tensor(text, dtype=torch.long, device=self.device) for text in texts], True)
        for start in range(0, padded.shape[1], PASS_TOKENS):
            _, outputs = self._pass(padded[:, start : start + PASS_TOKENS], cache)
            for own, text, rows in zip(outputs, texts, owners, strict=True):
                yield from (self._found(row, own[: len(text) - start]) for row in rows)

    def _decode(self, cache: Any, lengths: list[int]) -> Iterator[Found]:
        rows, answers = list(range(len(lengths))), [list[int]() for _ in lengths]
        tokens = torch.tensor([each.tokens[-1] for each in self.asked], device=self.device)
        starts, width = torch.tensor(lengths, device=self.device), lengths[-1]
        for step in range(self.limit):
            mask = torch.arange(width + step + 1, device=self.device) >= width - starts[:, None]
            logits, outputs = self._pass(
                tokens[:, None], cache, attention_mask=mask, position_ids=(starts + step)[:, None]
            )
            tokens, has_ended = self._choose(logits, rows, step), []
            for row, own, token in zip(rows, outputs, tokens.tolist(), strict=True):
                yield self._found(row, own)
                answers[row].append(token)
                has_ended.append(token in self.target.stop_tokens or step + 1 == self.limit)
                if has_ended[-1]:
                    yield row, answers[row]
            if all(has_ended):
                return
            if any(has_ended):
                kept = _remaining(has_ended)
                rows, places = [rows[place] for place in kept], torch.tensor(kept, device=self.device)
                tokens, starts = tokens[places], starts[places]
                for layer in cache.layers:
                    layer.keep_rows(kept) if isinstance(layer, PreallocatedLayer) else layer.reorder_cache(places)

    def _choose(self, logits: Tensor, rows: Sequence[int], step: int) -> Tensor:
        if not self.asked[0].sampling.temperature:
            return top_rows(logits)
        position = torch.tensor([step], device=self.device)
        return torch.cat([self.choosers[row](own[None], position) for row, own in zip(rows, logits, strict=True)])

    def _pass(self, tokens: Tensor, cache: Any, **options: Any) -> tuple[Tensor, Tensor]:
        """The last position's logits, and the outputs [rows, positions, layers, hidden] on the CPU."""
        with self.target.tapping(self.layers) as tapped, sharing_key_heads():
            logits = self.target.logits(tokens, cache, logits_to_keep=1, **options)[:, -1].to(self.device)
        if not self.layers:
            return logits, torch.empty(*tokens.shape, 0, 0, device="cpu")
        return logits, torch.stack([tapped[layer].to(self.device) for layer in self.layers], dim=2).cpu()

    def _found(self, row: int, outputs: Tensor) -> Found:
        return row, outputs if len(self.places[row]) == len(self.layers) else outputs[:, self.places[row]]

    def _by_transformers(self) -> Iterator[Found]:
        """For a cache that only transformers knows: its own loop gives the answers, and one more pass the outputs."""
        answers = self._generated() if self.limit else [[] for _ in self.asked]
        for row, (each, answer) in enumerate(zip(self.asked, answers, strict=True)):
            _, outputs = self._pass(torch.tensor([each.tokens + answer[:-1]], device=self.device), None)
            yield self._found(row, outputs[0])
            yield row, answer

    def _generated(self) -> list[list[int]]:
        rows, stops = [torch.tensor(each.tokens, device=self.device) for each in self.asked], self.target.stop_tokens
        padded = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")

        def only_the_chosen(tokens: Tensor, logits: Tensor) -> Tensor:
            chosen = self._choose(logits.to(self.device), range(len(rows)), tokens.shape[1] - padded.shape[1])
            return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None].to(logits.device), 0)

        # The model's own may set a repetition penalty or the like, which our decoding does not apply.
        self.target.model.generation_config = GenerationConfig()
        generated = self.target.model.generate(
            padded,
            attention_mask=mask,
            max_new_tokens=self.limit,
            do_sample=False,
            logits_processor=[only_the_chosen],
            eos_token_id=sorted(stops) or None,
            pad_token_id=0,
        )
        return [until_stop(row, stops) for row in generated[:, padded.shape[1] :].tolist()]


def _repeated(cache: Any, rows: int, capacity: int) -> Any:
    """A copy of a cache of one row, with so many rows and room for so many positions."""
    copy = deepcopy(cache)
    for layer in copy.layers:
        if isinstance(layer, PreallocatedLayer):
            layer.repeat(rows, capacity)
        else:
            layer.reorder_cache(torch.zeros(rows, dtype=torch.long))
    return copy


def _join(joint: Any, cache: Any, rows: list[int], lengths: list[int]) -> None:
    """Put the cache of these `rows` into that of the whole batch, whose rows have `lengths`."""
    for place, (whole, part) in enumerate(zip(joint.layers, cache.layers, strict=True)):
        if isinstance(whole, PreallocatedLayer):
            whole.take_rows(part, rows, lengths)
        elif rows[0] == 0:
            joint.layers[place] = part
        else:
            whole.conv_states[0] = torch.cat([whole.conv_states[0], part.conv_states[0]])
            whole.recurrent_states[0] = torch.cat([whole.recurrent_states[0], part.recurrent_states[0]])


def _remaining(has_ended: list[bool]) -> list[int]:
    """The places of the rows that go on. The last ones fill the gaps, so that the others' caches need not move."""
    count = has_ended.count(False)
    last = (place for place in range(count, len(has_ended)) if not has_ended[place])
    return [next(last) if has_ended[place] else place for place in range(count)]
