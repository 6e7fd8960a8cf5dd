import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from dflash_core.decode.load_target import load_target, require_loadable_target
from dflash_core.decode.speculation import Speculation
from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model
from tests.support.files import make_target
from tests.support.tiny import decoded, generated, save_target, tiny_model, tiny_proposer

pytestmark = pytest.mark.usefixtures("cold_workers")


def load(folder):
    return load_target(open_model(str(folder)), torch.float32, lambda *_: None)[0]


@pytest.mark.parametrize("family", ["qwen3 moe", "qwen3.5 multimodal", "gpt-oss", "gemma3"])
def test_a_saved_target_loads_and_decodes_as_it_did(family, tmp_path):
    model = tiny_model(family)
    target = load(save_target(model, tmp_path))
    assert decoded(target, [4, 5], 12, Speculation(tiny_proposer(target), 4)) == generated(model, [4, 5], 12)


@pytest.mark.parametrize("model_type", ["mamba2", "qwen3_next", "jamba", "lfm2", "llama4_text"])
def test_a_target_that_cannot_be_rolled_back_is_refused_by_name(model_type, tmp_path):
    changes = {"mamba2": {"num_heads": 4}, "lfm2": {"full_attn_idxs": [1]}}.get(model_type, {})
    folder = make_target(tmp_path, model_type=model_type, **changes)
    with pytest.raises(InputError, match=f"cannot run {model_type} targets"):
        require_loadable_target(open_model(str(folder)))


@pytest.mark.parametrize("model_type", ["llama", "home_made"])
def test_a_checkpoints_own_code_does_not_run(model_type, tmp_path):
    folder, proof = save_target(tiny_model(), tmp_path / "target"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(proof)!r}, 'w').close()")
    own = {"model_type": model_type, "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    if model_type == "llama":
        assert type(load(folder).model).__name__ == "LlamaForCausalLM"
    else:
        with pytest.raises(InputError, match="--trust-remote-code"):
            load(folder)
    assert not proof.exists()


def test_a_missing_weight_is_never_replaced_by_a_random_one(tmp_path):
    path = save_target(tiny_model(), tmp_path) / "model.safetensors"
    save_file({name: w.clone() for name, w in load_file(path).items() if name != "model.norm.weight"}, path)
    with pytest.raises(InputError, match=r"lacks weights.*model\.norm\.weight"):
        load(tmp_path)
