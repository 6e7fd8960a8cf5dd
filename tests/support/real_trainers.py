"""Runs in the trainers' interpreter: a trainer's own code trains a small drafter on a CPU, and saves it.

The arguments are the trainer, the target's folder, the recorded answers and the run's folder. Each answer is a
safetensors file with `tokens`, `loss_mask` and `states`, which are [tokens, the embedding and each layer, hidden].
"""

import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

chosen, target, recorded, run = sys.argv[1], *map(Path, sys.argv[2:5])
answers = [load_file(file) for file in sorted(recorded.iterdir())]
(data := run.with_name(f"{run.name}-data")).mkdir()
os.chdir(data)
TARGET = json.loads((target / "config.json").read_text())
TAPS, MASK, BLOCK, EPOCHS, RATE = [0, 2], 3, 4, 3, 1e-2
SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size")


def speculators(*flags, inputs):
    from datasets import Dataset
    from speculators.train import cli, trainer
    from speculators.train.config import TrainConfig

    rows = [
        {"input_ids": each["tokens"], "loss_mask": each["loss_mask"], "seq_len": len(each["tokens"])}
        for each in answers
    ]
    Dataset.from_list(rows).with_format("torch").save_to_disk(data)
    (data / "hidden_states").mkdir()
    for place, each in enumerate(answers):
        tensors = {"token_ids": each["tokens"], "hidden_states": each["states"][:, inputs]}
        save_file(tensors, data / f"hidden_states/hs_{place}.safetensors")
    trainer.get_local_rank, torch.accelerator.synchronize = lambda: "cpu", lambda: None  # It expects a card.
    paths = ["--verifier-name-or-path", target, "--data-path", data, "--save-path", run]
    usual = ["--epochs", EPOCHS, "--lr", RATE, "--total-seq-len", 128, "--num-workers", 0, "--on-missing", "raise"]
    usual += ["--hidden-states-dtype", "float32"]
    sys.argv[1:] = map(str, [*paths, *usual, "--optimizer", "adamw", *flags])
    cli.main(TrainConfig.resolve())


def speculators_dflash():
    inputs = [tap + 1 for tap in TAPS]
    speculators(
        *("--speculator-type", "dflash", "--num-layers", 1, "--block-size", BLOCK, "--mask-token-id", MASK),
        *("--target-layer-ids", *inputs, "--draft-attn-impl", "sdpa", "--loss-implementation", "eager"),
        *("--max-anchors", 32, "--draft-vocab-size", TARGET["vocab_size"]),
        inputs=[*inputs, -1],
    )


def speculators_mtp():
    speculators("--speculator-type", "mtp", inputs=[-1, -1])


def specforge():
    from specforge.cli import main

    (features := data / "features").mkdir()
    for place, each in enumerate(answers):
        taps = each["states"][None, :, [tap + 1 for tap in TAPS]].flatten(2)
        sample = {"input_ids": each["tokens"], "loss_mask": each["loss_mask"].long(), "hidden_states": taps}
        torch.save(sample, features / f"{place:04}.ckpt")
    draft = {name: TARGET[name] for name in SIZES} | {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        "num_hidden_layers": 1,
        "num_target_layers": TARGET["num_hidden_layers"],
        "layer_types": ["full_attention"],
        "rope_theta": 5000,
        "block_size": BLOCK,
        "dflash_config": {"mask_token_id": MASK, "target_layer_ids": TAPS},
    }
    (data / "draft.json").write_text(json.dumps(draft))
    training = {"strategy": "dflash", "num_epochs": EPOCHS, "batch_size": 4, "learning_rate": RATE, "num_anchors": 16}
    training |= {"attention_backend": "sdpa", "save_interval": len(answers) // 4, "fsdp_sharding": "NO_SHARD"}
    recipe = {
        "model": {"target_model_path": str(target), "draft_model_config": "draft.json", "torch_dtype": "float32"},
        "data": {"hidden_states_path": str(features), "max_length": 128, "dataloader_num_workers": 0},
        "training": training,
        "run_id": "tiny",
        "output_dir": str(run),
    }
    (data / "recipe.json").write_text(json.dumps(recipe))
    main(["train", "--config", "recipe.json"])


def modelopt():
    """It trains with the Hugging Face Trainer, on a target into which it has put the drafter."""
    import modelopt.torch.opt as opt
    import modelopt.torch.speculative as speculative
    import transformers

    opt.enable_huggingface_checkpointing()
    for name, more in (
        ("dflash", {}),
        ("dspark", {"projector_type": "dspark", "markov_rank": 8, "use_confidence_head": True}),
    ):
        model = transformers.AutoModelForCausalLM.from_pretrained(target)
        architecture = {size: TARGET[size] for size in SIZES} | {"num_hidden_layers": 2, "target_layer_ids": TAPS}
        settings = {"dflash_block_size": BLOCK, "dflash_mask_token_id": MASK, "dflash_use_torch_compile": False}
        speculative.convert(model, [("dflash", settings | {"dflash_architecture_config": architecture | more})])
        rows = [
            {"input_ids": each["tokens"], "labels": each["tokens"].masked_fill(~each["loss_mask"], -100)}
            for each in answers
        ]
        options = transformers.TrainingArguments(
            run / name, num_train_epochs=EPOCHS, learning_rate=RATE, save_strategy="epoch", use_cpu=True
        )
        transformers.Trainer(model, options, train_dataset=rows).train()
        model.get_exporter().export(run / f"{name}-export")


globals()[chosen]()
