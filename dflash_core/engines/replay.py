"""The replay engine: acceptance from a trace, at the drafter's cost alone. It measures no time."""

from collections.abc import Iterator

import torch

from dflash_core.calibrate.replay import replay
from dflash_core.calibrate.shortlist import Shortlist
from dflash_core.calibrate.trace import Trace
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.decode.generate import Speculation
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.packed import fast_linear
from dflash_core.engines.steps import steps_record
from dflash_core.engines.subject import open_rival, open_subject
from dflash_core.measure.records import Record
from dflash_core.measure.reporter import Reporter
from dflash_core.measure.request import BenchRequest
from dflash_core.pair.labels import labels


def records(request: BenchRequest, reporter: Reporter) -> Iterator[Record]:
    pair, config = open_subject(request)
    reporter.fact("engine_version", f"replay, torch {torch.__version__}")
    if request.estimate:
        reporter.note("These are estimates: the answers came from the prompts file, not from the target.")
    trace = Trace(pair.target, request, reporter)
    reporter.fact("drafter_sha256", checkpoint_digest(pair.drafter.checkpoint, reporter.stage))
    sequences = trace.sequences(config.spec.target_layer_ids)
    embedding, head = trace.embedding_and_head()
    fast_head = fast_linear(head)
    others = [location for location in request.rivals if location != request.drafter]
    drafters = [pair.drafter, *(open_rival(location, pair, config).drafter for location in others)]
    names = labels(drafter.checkpoint.location for drafter in drafters)
    variants = request.variants(config.spec.drafts)
    done, total = 0, len(drafters) * len(variants) * len(sequences)
    for drafter in drafters:
        name = names[drafter.checkpoint.location]
        weights = read_weights(drafter, embedding, reporter.stage)
        proposer = build_proposer(config.spec, weights, embedding, fast_head)
        shortlist = Shortlist(proposer, weights.get("lm_head.weight", head), sequences)
        del weights
        for variant in (each.model_copy(update={"checkpoint": name if others else ""}) for each in variants):
            speculation = Speculation(proposer, variant.drafts, variant.tree_budget)
            for sequence, steps in replay(speculation, shortlist, sequences, request.max_new_tokens):
                done += 1
                reporter.stage(f"Replaying: {variant.label}", done / total)
                yield steps_record(variant, sequence.index, request, sequence.prompt_length, steps)
