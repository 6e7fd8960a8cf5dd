"""The drafter, held against the authors' package: it loads our config, and gives the same logits."""

import json
from dataclasses import replace

import pytest
import torch
from dflash.model import DFlash2DraftModel, DFlashDraftModel
from safetensors.torch import load_file, save_file
from transformers import GPTNeoXConfig
from transformers.models.gpt_neox.modeling_gpt_neox import GPTNeoXRotaryEmbedding, apply_rotary_pos_emb

from dflash_core.api import export_drafter, generate_config, open_pair
from dflash_core.decode.drafters.proposer import DraftState
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.rotary import Rotary
from dflash_core.decode.speculation import Speculation
from dflash_core.pair.examples import DEMO_DRAFTER
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support.tiny import HIDDEN, VOCABULARY, random_weights, tiny_model, tiny_spec

SECOND = {"conv_kernel_size": 2, "conv_group_size": 8, "selector_rank": 6, "selector_top_k": 4}
SLIDES = {"layer_types": [SLIDING, FULL], "sliding_window": 7, "use_sliding_window": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CASES = {
    "v1": ({}, {}),
    "sliding": ({}, SLIDES),
    "sliding both ways": ({}, SLIDES | {"is_causal": False, "sliding_window": 3}),
    "causal": ({}, {"is_causal": True}),
    "biases": ({"attention_bias": True}, {}),
    "yarn": ({}, {"rope_scaling": YARN}),
    "llama3": ({}, {"rope_scaling": LLAMA3}),
    "linear": ({}, {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "scales and cap": ({}, {"input_embedding_scale": 3.0, "output_multiplier": 0.5, "final_logit_softcapping": 2.0}),
    "dflash2": (SECOND, SLIDES | {"is_causal": False, "selector_top_k": 4}),
}


def drafts_of_both(pair, config, folder, embedding, head):
    """(logits, tokens) of one block after a random context: ours, then the authors'."""
    spec, anchor, length = config.spec, torch.tensor([11]), 30
    taps = torch.randn(length, len(spec.target_layer_ids) * spec.hidden_size)
    proposer = build_proposer(spec, read_weights(pair.drafter, embedding, lambda *_: None), embedding, head)
    state = DraftState(proposer, length)
    for piece in taps.split(13):
        state.extend(piece, anchor.expand(len(piece)))
    tree, logits = state.propose(anchor, Speculation(proposer, spec.drafts), spec.drafts)
    ours = logits, tree.tokens[1:]

    kind = DFlash2DraftModel if spec.selector_rank else DFlashDraftModel
    exported = export_drafter(pair, config, folder)
    model, report = kind.from_pretrained(exported, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    block = embedding[[11] + [model.mask_token_id] * (model.block_size - 1)] * spec.input_embedding_scale
    positions = torch.arange(length + model.block_size)[None]
    states = model(position_ids=positions, noise_embedding=block[None], target_hidden=taps[None])[:, 1:]
    logits = model.compute_logits(states, head)
    return ours, (
        logits[0],
        (model.propose(states, anchor, head, 0)[0] if spec.selector_rank else logits.argmax(-1))[0],
    )


@pytest.mark.parametrize("case", CASES)
@torch.inference_mode()
def test_logits_equal_the_authors(case, tmp_path):
    shapes, settings = CASES[case]
    model = tiny_model()
    model.save_pretrained(tmp_path / "target")
    weights = random_weights(tiny_spec(**shapes))
    if "selector_rank" in shapes:
        weights["candidate_selector.hidden_projection.weight"] *= 50  # Enough to overrule the logits.
    save_file(weights, tmp_path / "drafter.safetensors")
    pair = open_pair(str(tmp_path / "drafter.safetensors"), str(tmp_path / "target"))
    config = generate_config(pair).with_values({"layer_types": [FULL, FULL], "block_size": 6} | settings)
    ours, theirs = drafts_of_both(pair, config, tmp_path / "out", model.model.embed_tokens.weight, model.lm_head)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert torch.equal(ours[1], ours[0].argmax(-1)) == (case != "dflash2")


@torch.inference_mode()
def test_the_demo_drafter_too(demo_target, tmp_path):
    pair = open_pair(DEMO_DRAFTER, str(demo_target))
    embedding = load_file(demo_target / "model.safetensors")["model.embed_tokens.weight"].float()
    ours, theirs = drafts_of_both(pair, generate_config(pair), tmp_path, embedding, lambda x: x @ embedding.T)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    assert json.loads((tmp_path / "config.json").read_text())["dflash_config"]["target_layer_ids"] == [6, 15, 22, 28]


def first_draft(spec, weights, embedding, head):
    proposer = build_proposer(spec, weights, embedding, head)
    state, anchor = DraftState(proposer, 9), torch.tensor([1])
    state.extend(torch.randn(9, 2 * HIDDEN, generator=torch.Generator().manual_seed(0)), anchor.expand(9))
    tree, logits = state.propose(anchor, Speculation(proposer, spec.drafts), spec.drafts)
    return logits, tree.tokens[1:]


def test_a_reduced_head_gives_the_targets_ids_through_d2t():
    spec, model, kept = tiny_spec(), tiny_model(), torch.arange(5, VOCABULARY, 7)
    embedding, weights = model.model.embed_tokens.weight, random_weights(spec)
    whole, _ = first_draft(spec, weights, embedding, model.lm_head)
    own = {
        "embed_tokens.weight": embedding,
        "lm_head.weight": model.lm_head.weight[kept],
        "d2t": kept - torch.arange(len(kept)),
        "t2d": torch.isin(torch.arange(VOCABULARY), kept),
    }
    logits, tokens = first_draft(spec, weights | own, torch.zeros_like(embedding), None)
    torch.testing.assert_close(logits, whole[:, kept])
    assert tokens.tolist() == kept[whole[:, kept].argmax(-1)].tolist()


def test_partial_rotary_turns_the_first_part_of_a_head_as_transformers_does():
    heads, positions = torch.randn(1, 4, 10, 8), torch.arange(20, 30)[None]
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    theirs = GPTNeoXRotaryEmbedding(GPTNeoXConfig(hidden_size=32, num_attention_heads=4, rope_parameters=rope))
    ours = Rotary(tiny_spec(partial_rotary_factor=0.5))(positions, torch.float32)(heads)
    torch.testing.assert_close(ours, apply_rotary_pos_emb(heads, heads, *theirs(heads, positions))[0])


def test_the_anchor_first_layout_reads_each_draft_one_slot_earlier():
    spec, model = tiny_spec(), tiny_model()
    borrowed = (random_weights(spec), model.model.embed_tokens.weight, model.lm_head)
    shifted, _ = first_draft(replace(spec, sample_from_anchor=True), *borrowed)
    assert len(shifted) == spec.block_size
    torch.testing.assert_close(shifted[1:], first_draft(spec, *borrowed)[0])
