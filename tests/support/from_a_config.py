"""Runs in the trainers' interpreter: each trainer takes two steps from each config that we wrote for it.

The arguments are the target's folder, and one with `answer.safetensors` and TRAINER/FAMILY/config.json. The answer has
`tokens`, and `states`, which are [tokens, the embedding and each layer, hidden].
"""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

target, folder = map(Path, sys.argv[1:3])
answer, COPIES = load_file(folder / "answer.safetensors"), 3
tokens, states = answer["tokens"], answer["states"]
is_answer = torch.arange(len(tokens)) >= 8


def speculators(start, config):
    from datasets import Dataset
    from speculators.train import cli, trainer
    from speculators.train.config import TrainConfig

    rows = [{"input_ids": tokens, "loss_mask": is_answer, "seq_len": len(tokens)}] * COPIES
    Dataset.from_list(rows).with_format("torch").save_to_disk("data")
    inputs = config.get("aux_hidden_state_layer_ids") or config["eagle_aux_hidden_state_layer_ids"]
    Path("data/hidden_states").mkdir()
    for place in range(COPIES):
        tensors = {"token_ids": tokens, "hidden_states": states[:, [*inputs, -1]]}
        save_file(tensors, f"data/hidden_states/hs_{place}.safetensors")
    trainer.get_local_rank, torch.accelerator.synchronize = lambda: "cpu", lambda: None  # It expects a card.
    flags = ["--verifier-name-or-path", target, "--data-path", "data", "--save-path", "run", "--from-pretrained", start]
    flags += ["--speculator-type", start.name, "--epochs", 1, "--total-seq-len", 128, "--num-workers", 0]
    flags += ["--on-missing", "raise", "--hidden-states-dtype", "float32", "--optimizer", "adamw", "--max-anchors", 8]
    sys.argv[1:] = map(str, [*flags, "--draft-attn-impl", "sdpa", "--loss-implementation", "eager"])
    cli.main(TrainConfig.resolve())


def specforge(start, config):
    from specforge.cli import main

    Path("features").mkdir()
    taps = states[None, :, [tap + 1 for tap in config["dflash_config"]["target_layer_ids"]]].flatten(2)
    sample = {"input_ids": tokens, "loss_mask": is_answer.long(), "hidden_states": taps}
    for place in range(COPIES):
        torch.save(sample | {"target_last_hidden_states": states[None, :, -1]}, f"features/{place}.ckpt")
    model = {"target_model_path": str(target), "draft_model_config": str(start / "config.json")}
    training = {"strategy": start.name, "num_epochs": 1, "batch_size": 1, "num_anchors": 4, "save_interval": COPIES}
    recipe = {
        "model": model | {"torch_dtype": "float32"},
        "data": {"hidden_states_path": "features", "max_length": 128, "dataloader_num_workers": 0},
        "training": training | {"attention_backend": "sdpa", "fsdp_sharding": "NO_SHARD"},
        "run_id": "designed",
        "output_dir": "run",
    }
    Path("recipe.json").write_text(json.dumps(recipe))
    main(["train", "--config", "recipe.json"])


for path in sorted(folder.glob("*/*/config.json"), reverse=True):
    (work := path.parent.with_name(f"{path.parent.name}-work")).mkdir()
    os.chdir(work)
    globals()[path.parts[-3]](path.parent, json.loads(path.read_text()))
