import warnings

import pytest
import torch

from dflash_core.decode.fixed.preparing import CAPTURED, prepared_workspace
from dflash_core.decode.fixed.workspace import SMALLEST_BUCKET
from dflash_core.decode.generate import Decoder
from dflash_core.decode.load_drafter import build_proposer
from dflash_core.decode.machine import kernels
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import chain
from dflash_core.runs.request import Sampling
from scripts.lines import largest_error, random_tree
from scripts.reporter import MemoryReporter
from scripts.synthetic import random_weights
from tests.support.tiny import GREEDY, VOCABULARY, decoded, tiny_model, tiny_spec

PROMPT, LIMIT = [5, 17, 42, 8, 30, 2], 24
FAMILIES = ["qwen3", "gemma3", "qwen3.5", "qwen3.5 moe"]
ERRORS = {torch.float32: 2e-3, torch.bfloat16: 0.05}
"""Relative to the logits' norm."""


def built(family, device, dtype, budget=0):
    # bfloat16's rounding grows through large random weights, and can tip a router unless it takes every expert.
    changes = {"initializer_range": 0.1, "num_experts_per_tok": 4} if dtype == torch.bfloat16 else {}
    target, spec = TargetModel(tiny_model(family, **changes).to(device, dtype)), tiny_spec()
    head = target.model.get_output_embeddings()
    proposer = build_proposer(spec, random_weights(spec, target.embedding), target.embedding, head, pack=False)
    return target, Speculation(proposer, spec.drafts, budget)


@pytest.mark.parametrize("dtype", ERRORS, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_node_scores_and_is_kept_as_if_its_line_ran_alone(device, family, dtype, record_property):
    target, tree = built(family, device, dtype)[0], random_tree(17, VOCABULARY, device)
    trees = (tree, chain(tree.tokens[:1], tree.tokens[1:7]))
    error = max(largest_error(target, torch.tensor(PROMPT, device=device), each) for each in trees)
    record_property("error", error)
    record_property("kernels", kernels(target, device.type))
    assert error < ERRORS[dtype]


@pytest.mark.parametrize("budget", [0, 40], ids=["chain", "tree"])
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_output_equals_generate_and_sampled_output_equals_plain_sampling(device, family, budget):
    target, speculation = built(family, device, torch.float32, budget)
    given = torch.tensor([PROMPT], device=device)
    expected = target.model.generate(given, max_new_tokens=LIMIT, do_sample=False, pad_token_id=0)[0, -LIMIT:].tolist()
    assert decoded(target, PROMPT, LIMIT, speculation) == decoded(target, PROMPT, LIMIT) == expected
    sampling = Sampling(temperature=0.8, top_p=0.9, top_k=50)
    assert decoded(target, PROMPT, LIMIT, speculation, sampling) == decoded(target, PROMPT, LIMIT, None, sampling)


@pytest.mark.parametrize(
    "sampling", [GREEDY, Sampling(temperature=0.8, top_p=0.9, top_k=50)], ids=["greedy", "sampled"]
)
@pytest.mark.parametrize("budget", [0, 40], ids=["chain", "tree"])
@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_captured_steps_answer_as_eager_ones_across_a_buckets_edge(device, capturing, family, budget, sampling):
    capturing(True)
    (target, speculation), reporter = built(family, device, torch.float32, budget), MemoryReporter()
    prompt = (PROMPT * SMALLEST_BUCKET)[: SMALLEST_BUCKET - max(budget, 4) - LIMIT // 2]
    workspace = prepared_workspace(target, [len(prompt)], LIMIT, sampling, [speculation, None], reporter)
    assert reporter.facts.decoding_step == CAPTURED, reporter.notes
    for way in (speculation, None):
        captured, eager = (Decoder(target, prompt, LIMIT, sampling, way, each).steps() for each in (workspace, None))
        assert list(captured) == list(eager)


@pytest.mark.parametrize("budget", [0, 40], ids=["chain", "tree"])
def test_a_step_waits_for_the_gpu_only_to_read_its_result(gpu, device, budget):
    target, speculation = built("qwen3.5", device, torch.bfloat16, budget)
    steps = Decoder(target, PROMPT, LIMIT, GREEDY, speculation).steps()
    next(steps), next(steps)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            next(steps)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [f"{each.filename}:{each.lineno}" for each in raised if "called a synchronizing" in str(each.message)]
    assert len(waits) == 1, waits
