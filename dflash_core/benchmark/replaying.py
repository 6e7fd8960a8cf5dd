"""A benchmark by replay: acceptance from a trace, running only the drafter. It measures no time."""

from collections.abc import Iterator, Sequence

import torch

from dflash_core.benchmark.facts import report_contenders
from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.step_records import speculations_of, steps_record
from dflash_core.decode.chat import load_chat
from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.load_drafter import load_source
from dflash_core.decode.packed import fast_linear
from dflash_core.replay.replay import Shortlist, replay
from dflash_core.replay.trace import Trace
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Record
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import ANSWERS_FROM_FILE_NOTE
from dflash_core.store.facts import RunFacts


def replayed_records(request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
    reporter.add_facts(RunFacts(engine_version=f"replay, torch {torch.__version__}"))
    if request.answers_from_file:
        reporter.note(ANSWERS_FROM_FILE_NOTE)
    trace = Trace(contenders[0].target, request, reporter, request.sampling)
    report_contenders(contenders, reporter)
    sequences = trace.sequences(sorted({tap for each in contenders for tap in each.taps}))
    embedding, head = trace.embedding_and_lm_head()
    fast_head, chat = fast_linear(head), load_chat(trace.target.checkpoint, reporter.stage)
    done, total = 0, len(sequences) * sum(len(request.variants_of(each)) for each in contenders)
    for each in contenders:
        source, own_head = load_source(each, embedding, fast_head, reporter.stage)
        rows = head if own_head is None else own_head
        shortlist = Shortlist(source, rows, sequences) if isinstance(source, Proposer) else None
        for variant, speculation in speculations_of(each, source, request).items():
            for sequence, steps in replay(speculation, shortlist, sequences, request.max_new_tokens):
                done += 1
                reporter.stage(f"Replaying: {variant.label}", done / total)
                yield steps_record(variant, sequence.index, request, sequence.prompt_length, steps, chat)
