"""The real trainers, on configs that we designed for the demo's target."""

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from dflash_core import api
from scripts.demo_prompts import letters
from tests.support.trainers import run_in_engines

pytestmark = pytest.mark.engines
CASES = [("speculators", family) for family in ("dflash", "dspark", "eagle3")]
CASES += [("specforge", family) for family in ("dflash", "dspark")]


def test_their_checkpoints_have_the_shapes_that_we_predicted(lens, demo_target, tmp_path):
    tokens = AutoTokenizer.from_pretrained(demo_target)(" ".join(letters()[:12]), return_tensors="pt").input_ids[
        :, :100
    ]
    model = AutoModelForCausalLM.from_pretrained(demo_target, dtype=torch.float32).requires_grad_(False)
    states = torch.stack(model(tokens, output_hidden_states=True).hidden_states, dim=2)
    save_file({"tokens": tokens[0].clone(), "states": states[0]}, tmp_path / "answer.safetensors")
    for trainer, family in CASES:
        (folder := tmp_path / trainer / family).mkdir(parents=True)
        printed = lens("config", "--target", demo_target, "--family", family, "--format", trainer).out
        (folder / "config.json").write_text(printed)
    run_in_engines("from_a_config.py", demo_target, tmp_path)

    for trainer, family in CASES:
        design = api.config_to_train(demo_target, family=family)
        trained = api.open_pair(str(tmp_path / trainer / f"{family}-work/run"), str(demo_target))
        config, shapes = design.config, {name: each.shape for name, each in trained.drafter.proof.weights.items()}
        predicted = config.family.expected_shapes(config.stated.values, len(config["target_layer_ids"]))
        borrowed = {"embed_tokens.weight", "lm_head.weight"}
        assert {name: shape for name, shape in shapes.items() if name not in borrowed} == predicted, (trainer, family)
        assert api.generate_config(trained)["target_layer_ids"] == config["target_layer_ids"]
