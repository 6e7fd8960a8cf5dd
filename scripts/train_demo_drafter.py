"""Train a drafter for the demo target on that target's own greedy answers.

    python -m scripts.train_demo_drafter --out FOLDER [--family dflash|dspark|eagle3] [--answers CACHE_FILE]

Writes model.safetensors, config.json and the held-out prompts.jsonl.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from dflash_core.decode.drafters.proposer import Proposer
from dflash_core.decode.packed import pack_linears, packable
from dflash_core.families.common.fields import ORIGINS_KEY
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_TARGET
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from scripts.demo_answers import Answer, cached_answers
from scripts.demo_learners import LEARNERS, Learner
from scripts.demo_prompts import SEED, split

STEPS = 3000
SEQUENCES_PER_STEP = 4
ANCHORS_PER_SEQUENCE = 20
LEARNING_RATE = 1.5e-3
POSITION_DECAY = 3.0


def draft_loss(learner: Learner, proposer: Proposer, answer: Answer) -> Tensor:
    """Cross-entropy of the drafts after some random anchors of one answer."""
    tokens, start, rows = answer.tokens, int(answer.prompt_length), proposer.token_ids
    assert rows is not None
    anchors = start + torch.randperm(len(tokens) - 1 - start)[:ANCHORS_PER_SEQUENCE]
    offsets = torch.arange(learner.drafts)
    positions = anchors[:, None] + 1 + offsets
    previous, wanted = (tokens[at.clamp(max=len(tokens) - 1)] for at in (positions - 1, positions))

    context = proposer.context(proposer.drafter.mix(answer.outputs(proposer.taps)[None]), tokens[None, 1:])
    states = proposer.states(previous[None], anchors[None], context, learner.drafts)[0]
    logits, labels = proposer.logits(states), torch.searchsorted(rows, wanted).clamp(max=len(rows) - 1)
    losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    losses = losses + learner.extra_loss(states, previous, logits.argmax(-1) == labels)
    weights = ((positions < len(tokens)) & (rows[labels] == wanted)) * torch.exp(-offsets / POSITION_DECAY)
    return (losses * weights).sum() / weights.sum()


def train(learner: Learner, answers: list[Answer], steps: int) -> Iterator[int]:
    """Yields the number of each step when it is done."""
    optimizer = torch.optim.AdamW(learner.parameters(), LEARNING_RATE, betas=(0.9, 0.95), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.04, cycle_momentum=False
    )
    fast_bfloat16 = packable(torch.empty(0, dtype=torch.bfloat16))
    average = 0.0
    for step in range(1, steps + 1):
        proposer, batch = learner.proposer(), random.sample(answers, SEQUENCES_PER_STEP)
        with torch.autocast("cpu", torch.bfloat16, enabled=fast_bfloat16):
            loss = torch.stack([draft_loss(learner, proposer, answer) for answer in batch]).mean()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(learner.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        average += loss.item() / 100
        if step % 100 == 0:
            print(f"step {step}/{steps}: loss {average:.3f}", flush=True)
            average = 0.0
        yield step


def save(learner: Learner, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(learner.tensors(), folder / "model.safetensors", metadata={"format": "pt"})
    generated = generate_config(open_pair(str(folder / "model.safetensors"), DEMO_TARGET, bare=True))
    trained_with = {
        name: value for name, value in vars(learner.spec).items() if value and name in generated.stated.fields
    }
    config = generated.with_values(trained_with).stated.document
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if k != ORIGINS_KEY}, indent=2) + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEMO_FOLDER)
    parser.add_argument("--family", choices=LEARNERS, default="dflash")
    parser.add_argument("--answers", type=Path, help="keep the target's answers here, to train again without them")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--save-every", type=int, help="also save a checkpoint-STEP folder every so many steps")
    options = parser.parse_args()

    random.seed(SEED)
    torch.manual_seed(SEED)
    prompts, held_out = split()
    target: Any = AutoModelForCausalLM.from_pretrained(DEMO_TARGET, dtype=torch.float32)
    pack_linears(target)
    answers = cached_answers(target, prompts, options.answers)
    embedding = target.get_input_embeddings().weight.detach()
    learner = LEARNERS[options.family](embedding, torch.cat([answer.tokens for answer in answers]))
    for step in train(learner, answers, options.steps):
        if options.save_every and step % options.save_every == 0:
            save(learner, options.out / f"checkpoint-{step}")
    save(learner, options.out)
    (options.out / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in held_out))


if __name__ == "__main__":
    main()
