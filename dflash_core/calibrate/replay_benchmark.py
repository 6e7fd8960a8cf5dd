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
from dflash_core.decode.step_records import steps_record
from dflash_core.describe.labels import labels
from dflash_core.formatting import join_truncated
from dflash_core.jobs.drafters import open_ranked_drafter, open_requested_pair
from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest


def records(request: BenchRequest, reporter: Reporter) -> Iterator[Record]:
    pair, config = open_requested_pair(request)
    reporter.fact("engine_version", f"replay, torch {torch.__version__}")
    if request.estimate:
        reporter.note("These are estimates: the answers came from the prompts file, not from the target.")
    trace = Trace(pair.target, request, reporter)
    reporter.fact("drafter_sha256", checkpoint_digest(pair.drafter.checkpoint, reporter.stage))
    others = [location for location in request.rivals if location != request.drafter]
    entrants = [(pair, config), *(open_ranked_drafter(location, pair, config) for location in others)]
    sequences = trace.sequences(sorted({tap for _, own in entrants for tap in own.spec.target_layer_ids}))
    embedding, head = trace.embedding_and_lm_head()
    fast_head = fast_linear(head)
    names = labels(each.drafter.checkpoint.location for each, _ in entrants)
    if others:
        reporter.fact("rival_configs", {each.drafter.checkpoint.location: own.document for each, own in entrants[1:]})
    if bare := [names[each.drafter.checkpoint.location] for each, _ in entrants[1:] if not each.drafter.config]:
        first = names[pair.drafter.checkpoint.location]
        reporter.note(
            f"Having no config, these borrowed that of {first}: {join_truncated(bare, 20)}. Any other ran "
            "under its own."
        )
    done, total = 0, len(sequences) * sum(len(request.variants(own.spec.drafts)) for _, own in entrants)
    for each, own in entrants:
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
