"""A benchmark on the built-in engine: speculative and plain decoding of the same prompts, timed."""

import time
from collections.abc import Iterator, Sequence

import torch
import transformers

from dflash_core.benchmark.facts import BenchProgress, report_contenders
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.step_records import speculations_of, steps_record
from dflash_core.decode.chat import Chat
from dflash_core.decode.fixed.preparing import prepared_workspace
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.load_target import choose_dtype, load_target, require_loadable_target
from dflash_core.decode.machine import report_kernels
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.steps import Step
from dflash_core.decode.target import TargetModel
from dflash_core.limits import require_context
from dflash_core.prompts.prompt import Prompt, with_own_answers
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Record, Variant
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import GREEDY
from dflash_core.store.facts import RunFacts

WARM_UP_TOKENS = 24
LIVE_INTERVAL_S = 0.4


class _Benchmark:
    def __init__(
        self,
        request: BenchRequest,
        reporter: Reporter,
        target: TargetModel,
        chat: Chat,
        speculations: dict[Variant, Speculation],
    ) -> None:
        self.request, self.reporter = request, reporter
        self.target, self.chat, self.speculations = target, chat, speculations
        self.prompts = [
            chat.encode(prompt, request.template_options)
            for prompt in with_own_answers(request.prompts, self._greedy_texts)
        ]
        self.variants = [*speculations, Variant()]
        for index, tokens in enumerate(self.prompts):
            require_context(index, len(tokens), request.max_new_tokens, target.positions)
        lengths, ways = list(map(len, self.prompts)), [*speculations.values(), None]
        self.workspace = prepared_workspace(target, lengths, request.max_new_tokens, request.sampling, ways, reporter)

    def _greedy_texts(self, prompts: list[Prompt]) -> list[str]:
        texts = []
        for done, prompt in enumerate(prompts):
            self.reporter.stage("Answering earlier turns", done / len(prompts))
            tokens = self.chat.encode(prompt, self.request.template_options)
            steps = Decoder(self.target, tokens, self.request.max_new_tokens, GREEDY, None).steps()
            texts.append(self.chat.decode([token for step in steps for token in step.tokens]))
        return texts

    def records(self) -> Iterator[Record]:
        """Each prompt runs every variant in turn, in alternating order, so that drift favours none of them."""
        self.reporter.stage("Warming up")
        for variant in self.variants:
            for _ in self._decoder(0, variant, min(WARM_UP_TOKENS, self.request.max_new_tokens)).steps():
                pass
        count, done = len(self.prompts), 0
        for index in range(count):
            for variant in self.variants[:: -1 if index % 2 else 1]:
                fraction = done / (count * len(self.variants))
                self.reporter.stage(f"Prompt {index + 1} of {count}: {variant.label}", fraction)
                yield self._measure(index, variant)
                self.reporter.show(BenchProgress(request=None))
                done += 1

    def _decoder(self, index: int, variant: Variant, limit: int) -> Decoder:
        speculation, sampling = self.speculations.get(variant), self.request.sampling.for_prompt(index)
        return Decoder(self.target, self.prompts[index], limit, sampling, speculation, self.workspace)

    def _measure(self, index: int, variant: Variant) -> Record:
        """Decode one prompt. The time spent on reporting progress is not counted."""
        steps: list[Step] = []
        elapsed: list[float] = []
        started = reported = resumed = time.perf_counter()

        def record() -> Record:
            times = {"started_s": started, "ttft_s": elapsed[0], "total_s": sum(elapsed)}
            base = steps_record(variant, index, self.request, len(self.prompts[index]), steps, self.chat)
            return base.model_copy(update=times)

        decoder = self._decoder(index, variant, self.request.max_new_tokens)
        for step in decoder.steps():
            elapsed.append(time.perf_counter() - resumed)
            steps.append(step)
            if not variant.is_baseline and time.perf_counter() - reported > LIVE_INTERVAL_S:
                self.reporter.show(BenchProgress(request=record()))
                reported = time.perf_counter()
            resumed = time.perf_counter()
        draft_s = decoder.time_a_draft()
        return record().model_copy(update={"draft_s": draft_s})


def decoded_records(request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
    """All contenders stay loaded, so that each prompt is decoded by all of them in turn."""
    checkpoint, dtype = contenders[0].target.checkpoint, choose_dtype(request.dtype)
    require_loadable_target(checkpoint)
    report_contenders(contenders, reporter)
    target, chat = load_target(checkpoint, dtype, reporter.stage, layers_per_gpu=request.layers_per_gpu)
    report_kernels(target, reporter)
    speculations: dict[Variant, Speculation] = {}
    for each in contenders:
        source = load_source(each, target.embedding, target.model.get_output_embeddings(), reporter.stage).source
        speculations |= speculations_of(each, source, request)
    reporter.add_facts(
        RunFacts(
            engine_version=f"torch {torch.__version__}, transformers {transformers.__version__}",
            device=target.device.type,
            dtype=str(dtype).removeprefix("torch."),
        )
    )
    yield from _Benchmark(request, reporter, target, chat, speculations).records()
