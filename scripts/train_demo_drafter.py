"""Train a drafter for the demo target on that target's own greedy answers, with the trainer that `adapt` uses.

    python -m scripts.train_demo_drafter --out FOLDER [--family dflash|dspark|eagle3]

Writes model.safetensors, config.json and the held-out prompts.jsonl. The answers are kept among the traces.
"""

import argparse
import json
import random
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from dflash_core.adapting.losses import LOSSES
from dflash_core.adapting.teacher import teacher_of
from dflash_core.adapting.trainer import SEQUENCES_A_STEP, Trainer, has_drafts_to_learn, training_dtype
from dflash_core.config.config import Config
from dflash_core.families.base.spec import Spec
from dflash_core.families.registry import FAMILIES
from dflash_core.pair.examples import DEMO_TARGET
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_model, open_pair
from dflash_core.parsing.jsonfile import to_text
from dflash_core.prompts.prompt import user_prompt
from dflash_core.replay.trace import Trace
from dflash_core.runs.request import JobRequest
from dflash_core.target.target import read_target
from scripts.demo_drafters import SPECS, first_weights
from scripts.demo_prompts import SEED, split
from scripts.reporter import MemoryReporter

STEPS = 3000
LEARNING_RATE = 1.5e-3
"""Twice what adapting takes, since there is nothing to forget."""


def save(weights: dict[str, Tensor], spec: Spec, folder: Path) -> Config:
    family = next(each for each in FAMILIES if each.spec_type is type(spec))
    stored = {
        family.exported_name(name, False): w.bfloat16() if w.is_floating_point() else w for name, w in weights.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    generated = generate_config(open_pair(str(folder / "model.safetensors"), DEMO_TARGET, bare=True))
    config = generated.with_values({name: v for name, v in vars(spec).items() if v and name in generated.stated.fields})
    (folder / "config.json").write_text(to_text(config.settings))
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--family", choices=SPECS, default="dflash")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--limit", type=int, help="train on only so many of the prompts")
    parser.add_argument("--save-every", type=int, help="also save a checkpoint-STEP folder every so many steps")
    options = parser.parse_args()

    random.seed(SEED)
    torch.manual_seed(SEED)
    (texts, held_out), spec, target = split(), SPECS[options.family], read_target(open_model(DEMO_TARGET))
    prompts = list(map(user_prompt, random.sample(texts, options.limit or len(texts))))
    print(f"Recording the answers to {len(prompts):,} prompts", flush=True)
    trace = Trace(target, JobRequest(target=DEMO_TARGET, prompts=prompts), MemoryReporter())
    answers = list(filter(has_drafts_to_learn, trace.sequences([*spec.target_layer_ids, target.num_hidden_layers - 1])))
    embedding, head = trace.embedding_and_lm_head()
    first = first_weights(spec, head.cpu().float(), torch.cat([each.tokens for each in answers]).cpu())
    weights = {name: each.to(head.device) for name, each in first.items()}
    teacher = teacher_of(target, head, answers) if LOSSES[options.family].distils else None
    trainer = Trainer(save(weights, spec, options.out), weights, embedding, head, teacher, training_dtype(head.device))
    for step in range(1, options.steps + 1):
        loss = trainer.step(random.sample(answers, SEQUENCES_A_STEP), LEARNING_RATE, (step - 1) / options.steps)
        if step % 100 == 0:
            print(f"step {step}/{options.steps}: loss {loss:.3f}", flush=True)
        if options.save_every and step % options.save_every == 0:
            save(weights, spec, options.out / f"checkpoint-{step}")
    save(weights, spec, options.out)
    (options.out / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in held_out))


if __name__ == "__main__":
    main()
