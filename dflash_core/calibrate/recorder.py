"""The part of tracing that needs the target in memory."""

from collections.abc import Collection, Iterator

import torch
from accelerate.utils import align_module_device
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from dflash_core.decode.chat import Chat
from dflash_core.decode.generate import non_finite, until_stop
from dflash_core.decode.sampling import TokenChooser
from dflash_core.decode.target import TargetModel
from dflash_core.errors import ActivationError
from dflash_core.limits import TRACE_BATCH_TOKENS, require_context
from dflash_core.workload.prompts import Prompt, with_own_answers
from dflash_core.workload.request import GREEDY, JobRequest, Sampling

HEAD_ROWS_AT_ONCE = 512


class Recorder:
    def __init__(self, target: TargetModel, chat: Chat, request: JobRequest, sampling: Sampling) -> None:
        self.target, self.chat, self.request, self.sampling = target, chat, request, sampling
        self.device = torch.device("cpu") if target.device.type == "meta" else target.device
        # The model's own may set a repetition penalty or the like, which our decoding does not apply.
        target.model.generation_config = GenerationConfig()

    def prompt_tokens(self, indexes: Collection[int]) -> dict[int, list[int]]:
        prompts = with_own_answers([self.request.prompts[index] for index in indexes], self._greedy_texts)
        found = {}
        for index, prompt in zip(indexes, prompts, strict=True):
            new_tokens, found[index] = self.request.max_new_tokens, self.chat.encode(prompt, self.request.thinking)
            if self.request.answers_from_file:
                new_tokens = min(new_tokens, len(self.chat.encode_answer(prompt.answer or "")))
            require_context(index, len(found[index]), new_tokens, self.target.positions)
        return found

    def _greedy_texts(self, prompts: list[Prompt]) -> list[str]:
        greedy, answers = Recorder(self.target, self.chat, self.request, GREEDY), dict[int, list[int]]()
        tokens = {place: self.chat.encode(prompt, self.request.thinking) for place, prompt in enumerate(prompts)}
        for batch in self.batches(tokens):
            answers |= greedy.answers({place: tokens[place] for place in batch})
        return [self.chat.decode(answers[place]) for place in tokens]

    def batches(self, prompts: dict[int, list[int]]) -> Iterator[list[int]]:
        """Group prompts of similar length into batches of at most TRACE_BATCH_TOKENS tokens."""
        batch: list[int] = []
        for index in sorted(prompts, key=lambda index: len(prompts[index])):
            if batch and (len(batch) + 1) * (len(prompts[index]) + self.request.max_new_tokens) > TRACE_BATCH_TOKENS:
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    @torch.inference_mode()
    def answers(self, prompts: dict[int, list[int]]) -> dict[int, list[int]]:
        limit, stops = self.request.max_new_tokens, self.target.stop_tokens
        if self.request.answers_from_file or not prompts:
            return {i: self.chat.encode_answer(self.request.prompts[i].answer or "")[:limit] for i in prompts}
        rows = [torch.tensor(tokens, device=self.device) for tokens in prompts.values()]
        padded = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left")
        choosers = [TokenChooser(self.sampling.for_prompt(index), limit + 1, self.device) for index in prompts]

        def only_the_chosen(tokens: Tensor, logits: Tensor) -> Tensor:
            """Each row gets the token that live decoding would draw with this seed."""
            position = tokens.new_full((1,), tokens.shape[1] - padded.shape[1], device=self.device)
            chosen = [choose(row[None].to(self.device), position) for choose, row in zip(choosers, logits, strict=True)]
            return torch.full_like(logits, -torch.inf).scatter_(1, torch.stack(chosen).to(logits.device), 0)

        generated = self.target.model.generate(
            padded,
            attention_mask=mask,
            max_new_tokens=limit,
            do_sample=False,
            logits_processor=[only_the_chosen] * bool(self.sampling.temperature),
            eos_token_id=sorted(stops) or None,
            pad_token_id=0,
        )
        return {
            i: until_stop(row, stops) for i, row in zip(prompts, generated[:, padded.shape[1] :].tolist(), strict=True)
        }

    @torch.inference_mode()
    def outputs(self, sequences: list[list[int]], layers: list[frozenset[int]]) -> Iterator[dict[int, Tensor]]:
        """Each sequence's layer outputs, from one forward pass. Padding is on the right, so no real token sees it."""
        padded = pad_sequence([torch.tensor(tokens, device=self.device) for tokens in sequences], batch_first=True)
        with self.target.tapping(sorted(frozenset().union(*layers))) as tapped:
            self.target.model(padded, use_cache=False, logits_to_keep=1)
        for row, (tokens, own) in enumerate(zip(sequences, layers, strict=True)):
            outputs = {layer: tapped[layer][row, : len(tokens)].to("cpu", copy=True) for layer in own}
            if not all(output.isfinite().all() for output in outputs.values()):
                raise ActivationError(non_finite("target", self.target.embedding.dtype))
            yield outputs

    @torch.inference_mode()
    def embedding_and_lm_head(self) -> dict[str, Tensor]:
        """The head is read by applying it to the identity, which works however it is packed, quantised or offloaded."""
        module = self.target.model.get_input_embeddings()
        with align_module_device(module):
            embedding = module.weight.to("cpu", copy=True)
        apply = self.target.model.get_output_embeddings()
        identity = torch.eye(embedding.shape[1], dtype=embedding.dtype, device=self.device)
        head = torch.cat([apply(rows).cpu() for rows in identity.split(HEAD_ROWS_AT_ONCE)]).T.contiguous()
        return {"embedding": embedding} | ({} if torch.equal(head, embedding) else {"head": head})
