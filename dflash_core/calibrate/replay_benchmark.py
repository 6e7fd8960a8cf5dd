"""A benchmark by replay: acceptance from a trace, running only the drafter. It measures no time."""

from collections.abc import Iterator, Sequence

import torch

from dflash_core.calibrate.replay import replay
from dflash_core.calibrate.shortlist import Shortlist
from dflash_core.calibrate.trace import Trace
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.decode.generate import Speculation
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.step_records import steps_record
from dflash_core.describe.labels import labels
from dflash_core.formatting import join_truncated
from dflash_core.pair.pair import ConfiguredPair
from dflash_core.store.facts import RunFacts
from dflash_core.workload.facts import BenchFacts
from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import ANSWERS_FROM_FILE_NOTE, BenchRequest


def replayed_records(request: BenchRequest, drafters: Sequence[ConfiguredPair], reporter: Reporter) -> Iterator[Record]:
    pair, others = drafters[0].pair, drafters[1:]
    reporter.add_facts(RunFacts(engine_version=f"replay, torch {torch.__version__}"))
    if request.answers_from_file:
        reporter.note(ANSWERS_FROM_FILE_NOTE)
    trace = Trace(pair.target, request, reporter)
    reporter.add_facts(RunFacts(drafter_sha256=checkpoint_digest(pair.drafter.checkpoint, reporter.stage)))
    sequences = trace.sequences(sorted({tap for _, own in drafters for tap in own.spec.target_layer_ids}))
    embedding, head = trace.embedding_and_lm_head()
    fast_head = fast_linear(head)
    names = labels(each.drafter.checkpoint.location for each, _ in drafters)
    if others:
        reporter.add_facts(
            BenchFacts(ranked_configs={each.drafter.checkpoint.location: own.document for each, own in others})
        )
    if bare := [names[each.drafter.checkpoint.location] for each, _ in others if not each.drafter.config]:
        first = names[pair.drafter.checkpoint.location]
        reporter.note(
            f"Having no config, these borrowed that of {first}: {join_truncated(bare, 20)}. Any other ran "
            "under its own."
        )
    done, total = 0, len(sequences) * sum(len(request.variants(own.spec.drafts)) for _, own in drafters)
    for each, own in drafters:
        name, variants = names[each.drafter.checkpoint.location], request.variants(own.spec.drafts)
        weights = read_weights(each.drafter, embedding, reporter.stage)
        proposer = build_proposer(own.spec, weights, embedding, fast_head)
        shortlist = Shortlist(proposer, weights.get("lm_head.weight", head), sequences)
        del weights
        for variant in (v.model_copy(update={"checkpoint": name if others else ""}) for v in variants):
            speculation = Speculation(proposer, variant.drafts, variant.tree_budget)
            for sequence, steps in replay(speculation, shortlist, sequences, request.max_new_tokens):
                done += 1
                reporter.stage(f"Replaying: {variant.label}", done / total)
                yield steps_record(variant, sequence.index, request, sequence.prompt_length, steps)
