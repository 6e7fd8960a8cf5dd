"""Our own pass gives transformers' logits, and leaves to transformers whatever it does not model."""

import pytest
import torch

from dflash_core.checkpoint.files import no_progress
from dflash_core.decode.fused import scope
from dflash_core.decode.load_target import load_target
from dflash_core.decode.packed import join_linears, pack_linears
from dflash_core.decode.target import TargetModel
from dflash_core.decode.tree import chain
from dflash_core.pair.pair import open_model
from scripts.lines import largest_error, random_tree
from tests.support.tiny import FAMILIES, HYBRID, VOCABULARY, WINDOWED, decoded, generated, tiny_model

PROMPT, TOLERANCE = torch.arange(20, 31), 1e-4
TREE = random_tree(12, VOCABULARY, PROMPT.device)
SHORT = {"original_max_position_embeddings": 8, "factor": 4.0}
SCALINGS = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": SHORT | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": SHORT,
}
FUSED = ["llama", "qwen3", "qwen3.5", "qwen3.5 multimodal"]


def rope(family, kind, settings):
    usual = HYBRID["rope_parameters"] if family == "qwen3.5" else {"rope_theta": 1e4}
    return {"rope_parameters": usual | settings | {"rope_type": kind}, "max_position_embeddings": 32}


def trained_looking(model):
    """Norms start as ones and biases as zeros, which would hide one that is left out."""
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.add_(0.3 * torch.randn_like(weight))
    return model


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, rope(family, *each)) for family in FUSED[:3] for each in SCALINGS.items()),
        ("qwen3", WINDOWED | {"use_sliding_window": True}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 0}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
        ("llama", {"num_key_value_heads": 4}),
        ("qwen3.5", {"attention_bias": True, "rms_norm_eps": 0.1}),
        ("qwen3.5 multimodal", {}),
    ],
)
def test_logits_equal_transformers(family, changes):
    target = TargetModel(trained_looking(tiny_model(family, **changes)))
    assert target.why_not_fused is None
    assert largest_error(target, PROMPT, TREE) < TOLERANCE


def test_every_scaling_that_it_takes_is_tested():
    assert set(scope.ROPE_TYPES) == set(SCALINGS)


@pytest.mark.parametrize("family", FUSED)
def test_it_runs_on_packed_weights_and_keeps_no_second_copy_of_plain_ones(family):
    join_linears(packed := tiny_model(family))
    pack_linears(packed)
    assert largest_error(TargetModel(packed), PROMPT, chain(PROMPT[:1], PROMPT[1:5])) < TOLERANCE
    target = TargetModel(tiny_model(family))
    joined, stock = target.fused.layers[0].widen.keywords["weight"], target.layers[0].mlp
    stored = {each.weight.untyped_storage().data_ptr() for each in (stock.gate_proj, stock.up_proj)}
    assert stored == {joined.data_ptr()}


def test_logits_equal_transformers_on_the_demos_target(demo_target):
    target, chat = load_target(open_model(str(demo_target)), torch.float32, no_progress)
    prompt = torch.tensor(chat.tokenizer.encode("def add(a, b):\n    return"))
    assert target.why_not_fused is None
    assert largest_error(target, prompt, random_tree(4, 1000, prompt.device)) < TOLERANCE


def test_other_families_keep_transformers_pass():
    assert [family for family in FAMILIES if not TargetModel(tiny_model(family)).why_not_fused] == FUSED


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def with_other_linear(model):
    model.model.layers[1].mlp.up_proj.__class__ = Doubled


def with_hook(model):
    model.model.layers[1].mlp.register_forward_hook(lambda _module, _inputs, output: 2 * output)


def with_kernel(model):
    model.model.layers[1].input_layernorm.forward = torch.tanh


@pytest.mark.parametrize(
    ("changes", "change", "cause"),
    [
        (rope("llama", "dynamic", {"factor": 4.0}), None, "its config sets rope_type to dynamic"),
        ({"hidden_act": "gelu"}, None, "it has a GELUActivation"),
        ({"sliding_window": 64}, None, "its config sets sliding_window"),
        ({}, with_other_linear, "it has a Doubled"),
        ({}, with_hook, "its LlamaMLP has a kernel or a hook of its own"),
        ({}, with_kernel, "its LlamaRMSNorm has a kernel or a hook of its own"),
    ],
)
def test_what_it_does_not_model_selects_transformers_pass(changes, change, cause):
    model = tiny_model("llama", **changes)
    if change:
        change(model)
    assert TargetModel(model).why_not_fused == cause
    assert decoded(TargetModel(model), [5, 17, 42], 12) == generated(model, [5, 17, 42], 12)


def test_so_does_a_key_that_a_later_transformers_declares_or_attention_both_ways(monkeypatch):
    assert scope.why_not_fused(tiny_model("llama", is_causal=False)) == "its config sets is_causal to false"
    monkeypatch.setattr(scope, "KNOWN_KEYS", scope.KNOWN_KEYS - {"mlp_bias"})
    assert scope.why_not_fused(tiny_model("llama")) == "its config sets mlp_bias"
