"""Qwen3.6-27B's sizes with random weights, which show counts, memory and times but no acceptance."""

import gc
import time
from dataclasses import replace
from itertools import pairwise
from statistics import median
from types import SimpleNamespace

import pytest
import torch

from dflash_core.calibration import dimensions
from dflash_core.calibration.block_dimensions import attention_dimensions, mask_token_dimension
from dflash_core.calibration.scorer import Scorer, ScoringWeights
from dflash_core.calibration.search import Search
from dflash_core.decode.fixed.preparing import CAPTURED, EAGER, prepared_workspace
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.engines.serving import plan_engines, setting_for
from dflash_core.hardware.cards import cards_of
from dflash_core.hardware.gpus import visible_gpus
from dflash_core.replay.replay import Shortlist
from dflash_core.runs.contender import Contender
from scripts.benchmarks.launches import CONTEXT_TOKENS, costs, described
from scripts.qwen27b import CONFIG, DRAFTS, PAIR, TREE_BUDGET, real_sized_target
from scripts.reporter import MemoryReporter
from scripts.synthetic import random_trace, random_weights
from tests.support.tiny import GREEDY, tiny_model, tiny_spec

CALIBRATION_PROMPTS = 18


@pytest.fixture(scope="module")
def models(device):
    if device.type == "cuda":
        setting = setting_for(Contender.of(PAIR, CONFIG), context_length=CONTEXT_TOKENS, tree_budget=TREE_BUDGET)
        plan = plan_engines(Contender.of(PAIR, CONFIG), setting, cards_of(visible_gpus(), as_if_idle=True)[:1])[0]
        if not plan.fits:
            pytest.skip(plan.verdict)
        target, spec, context = real_sized_target("cuda"), CONFIG.spec, CONTEXT_TOKENS
    else:
        target, spec, context, plan = TargetModel(tiny_model("qwen3.5")), tiny_spec(), 300, None
    weights = random_weights(spec, target.embedding)
    proposer = build_proposer(spec, weights, target.embedding, target.model.get_output_embeddings(), pack=False)
    built = SimpleNamespace(target=target, proposer=proposer, fc=weights["fc.weight"], context=context, plan=plan)
    yield built
    vars(built).clear()
    del target, weights, proposer
    gc.collect()
    torch.cuda.empty_cache()


def test_a_verify_step_launches_and_holds_little_more_than_a_plain_one(models, record_property):
    found = costs(models.target, models.context)
    record_property("costs", described(found))
    assert found["plain"].operations < found["chain"].operations
    assert found["chain"].peak_bytes < found["tree"].peak_bytes < 0.5e9
    if models.plan:  # A tiny target has too few layers to spread a step's fixed work over.
        assert found["chain"].operations <= 1.2 * found["plain"].operations
        assert found["tree"].operations <= 1.4 * found["plain"].operations


def test_whole_steps_stay_within_the_memory_plan(models, capturing, record_property):
    """Each step ends by reading from the device, so the clock needs no other wait. Times are recorded, never judged."""
    limit, chain = 3 * (DRAFTS + 1), Speculation(models.proposer, DRAFTS)
    prompt = torch.randint(len(models.target.embedding), (models.context - limit,)).tolist()
    ways = {"plain": None, "chain": chain, "tree": replace(chain, tree_budget=TREE_BUDGET)}
    weights_bytes = sum(each.nbytes for each in models.target.model.parameters()) - models.target.embedding.nbytes
    if models.plan:
        torch.cuda.reset_peak_memory_stats()  # Counting the operations held two sets of caches.
    for how in (EAGER, CAPTURED):
        capturing(how == CAPTURED)
        reporter, step_ms = MemoryReporter(), {}
        workspace = prepared_workspace(models.target, [len(prompt)], limit, GREEDY, [*ways.values()], reporter)
        assert reporter.facts.decoding_step == how, reporter.notes
        for name, way in ways.items():
            ends = [time.perf_counter() for _ in Decoder(models.target, prompt, limit, GREEDY, way, workspace).steps()]
            step_ms[name] = round(1000 * median(b - a for a, b in pairwise(ends)), 2)
        figures = {
            "median step, drafting included, ms": step_ms,
            "break-even acceptance length": {name: ms / step_ms["plain"] for name, ms in step_ms.items()},
            "weights read by a plain step, GB/s": round(weights_bytes / step_ms["plain"] / 1e6, 1),
        }
        record_property(how, figures)
        del workspace
    if not models.plan:
        pytest.skip("the steps ran, but a rehearsal has no GPU memory to judge")
    peak_bytes = torch.cuda.max_memory_allocated()
    record_property("bytes", {"peak": peak_bytes, "planned": models.plan.need_bytes})
    assert 0.9 * models.plan.need_bytes < peak_bytes <= models.plan.need_bytes


def test_calibration_searches_every_dimension(models, tmp_path, record_property):
    target, spec, layers = models.target, models.proposer.drafter.spec, len(models.target.layers)
    sequences = random_trace(tmp_path, CALIBRATION_PROMPTS if models.plan else 3, layers, target.embedding)
    shortlist = Shortlist(models.proposer, target.model.get_output_embeddings().weight, sequences)
    search = Search(Scorer(lambda: ScoringWeights(models.proposer, models.fc, shortlist)), spec, (), MemoryReporter())
    searched = [
        *([mask_token_dimension(PAIR.target, spec, lambda: target.embedding)] if models.plan else []),
        *dimensions.layer_dimensions(len(spec.target_layer_ids), layers),
        *dimensions.rope_dimensions(PAIR.target, spec),
        *attention_dimensions(spec, len(sequences[0].tokens)),
    ]
    started = time.perf_counter()
    for dimension in searched:
        search.search_dimension(dimension, sequences, thorough=False)
    record_property(f"one quick round on {len(sequences)} prompts, s", round(time.perf_counter() - started, 1))
    assert {field for field, _ in search.searched} >= {"target_layer_ids", "rope_theta"}
