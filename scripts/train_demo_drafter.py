"""Train the demo drafter on its target's own greedy answers.

    python -m scripts.train_demo_drafter [--out FOLDER] [--answers CACHE_FILE]

Writes model.safetensors, config.json and the held-out prompts.jsonl.
"""

import argparse
import json
import random
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache

from dflash_core.decode.buffers import PreallocatedLayer
from dflash_core.decode.drafter import Drafter
from dflash_core.decode.packed import pack_linears, packable
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.pair.examples import DEMO_FOLDER, DEMO_TARGET
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.target.layer_types import FULL
from scripts.demo_prompts import SEED, split

SPEC = DrafterSpec(
    hidden_size=576,
    intermediate_size=896,
    num_attention_heads=8,
    num_key_value_heads=2,
    head_dim=64,
    rms_norm_eps=1e-5,
    rope_theta=100_000,
    max_position_embeddings=8192,
    layer_types=(FULL, FULL),
    target_layer_ids=(6, 15, 22, 28),  # The spacing formula gives 1, 10, 18, 27.
    mask_token_id=16,  # <empty_output>, which chat never uses.
    block_size=8,
)
ANSWER_TOKENS = 128
GENERATION_BATCH = 96
STEPS = 3000
SEQUENCES_PER_STEP = 4
ANCHORS_PER_SEQUENCE = 20
LEARNING_RATE = 1.5e-3
POSITION_DECAY = 3.0
RANDOM_NEGATIVES = 512


class Answer(NamedTuple):
    tokens: Tensor  # [prompt + answer]
    taps: Tensor  # [prompt + answer - 1, taps * hidden]
    prompt_length: Tensor


@torch.no_grad()
def answer_batch(target: Any, prompts: Tensor) -> list[Answer]:
    """Greedy answers to prompts of one length, with the tapped layers' outputs."""
    outputs: list[list[Tensor]] = [[] for _ in SPEC.target_layer_ids]
    hooks = [
        target.model.layers[i].register_forward_hook(lambda _m, _i, out, kept=kept: kept.append(out.bfloat16()))
        for i, kept in zip(SPEC.target_layer_ids, outputs, strict=True)
    ]
    cache = Cache([PreallocatedLayer(prompts.shape[1] + ANSWER_TOKENS) for _ in target.model.layers])
    columns = [prompts]
    for _ in range(ANSWER_TOKENS):
        columns.append(target(columns[-1], cache=cache, logits_to_keep=1).logits.argmax(-1))
    tokens = torch.cat(columns, dim=1)
    for hook in hooks:
        hook.remove()
    taps = torch.cat([torch.cat(kept, dim=1) for kept in outputs], dim=-1)
    start, answers = prompts.shape[1], []
    for row, row_taps in zip(tokens, taps, strict=True):
        stops = (row[start:] == target.config.eos_token_id).nonzero()
        end = start + int(stops[0]) + 1 if len(stops) else len(row)
        answers.append(Answer(row[:end].clone(), row_taps[: end - 1].clone(), torch.tensor(start)))
    return answers


def record_answers(target: Any, prompts: list[str]) -> list[Answer]:
    tokenizer = AutoTokenizer.from_pretrained(DEMO_TARGET)
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    encoded: Any = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    answers: list[Answer] = []
    for _, same_length in groupby(sorted(encoded, key=len), key=len):
        for batch in torch.tensor(list(same_length)).split(GENERATION_BATCH):
            answers += answer_batch(target, batch)
            print(f"answered {len(answers)}/{len(prompts)}", flush=True)
    return answers


def cached_answers(target: Any, prompts: list[str], cache: Path | None) -> list[Answer]:
    if cache and cache.exists():
        stored = load_file(cache)
        return [Answer(*(stored[f"{i}.{name}"] for name in Answer._fields)) for i in range(len(prompts))]
    answers = record_answers(target, prompts)
    if cache:
        save_file({f"{i}.{name}": t for i, a in enumerate(answers) for name, t in a._asdict().items()}, cache)
    return answers


def block_loss(drafter: Drafter, answer: Answer, embedding: Tensor, candidates: Tensor, head: Tensor) -> Tensor:
    """Cross-entropy of some random blocks of one answer, over the sorted `candidates` and their `head` rows."""
    tokens, start = answer.tokens, int(answer.prompt_length)
    anchors = start + torch.randperm(len(tokens) - 1 - start)[:ANCHORS_PER_SEQUENCE]
    blocks = torch.full((len(anchors), SPEC.block_size), SPEC.mask_token_id)
    blocks[:, 0] = tokens[anchors]
    states = drafter(embedding[blocks][None], anchors[None], drafter.context(answer.taps.float()[None]))[0, :, 1:]
    offsets = torch.arange(1, SPEC.block_size)
    positions = anchors[:, None] + offsets
    labels = torch.searchsorted(candidates, tokens[positions.clamp(max=len(tokens) - 1)])
    weights = (positions < len(tokens)) * torch.exp(-(offsets - 1) / POSITION_DECAY)
    losses = cross_entropy((states @ head.T).flatten(0, 1), labels.flatten(), reduction="none")
    return (losses * weights.flatten()).sum() / weights.sum()


def train(answers: list[Answer], embedding: Tensor) -> Drafter:
    """The target ties its head to its embedding, so one frozen matrix serves as both."""
    drafter = Drafter(SPEC)
    optimizer = torch.optim.AdamW(drafter.parameters(), LEARNING_RATE, betas=(0.9, 0.95), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=STEPS, pct_start=0.04, cycle_momentum=False
    )
    seen = torch.cat([answer.tokens for answer in answers]).unique()
    fast_bfloat16 = packable(torch.empty(0, dtype=torch.bfloat16))
    average = 0.0
    for step in range(1, STEPS + 1):
        # The whole vocabulary would cost ten times as much; a few unseen tokens a step keep those logits low.
        candidates = torch.cat([seen, torch.randint(len(embedding), (RANDOM_NEGATIVES,))]).unique()
        head = embedding[candidates]
        batch = random.sample(answers, SEQUENCES_PER_STEP)
        with torch.autocast("cpu", torch.bfloat16, enabled=fast_bfloat16):
            loss = torch.stack([block_loss(drafter, answer, embedding, candidates, head) for answer in batch]).mean()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(drafter.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        average += loss.item() / 100
        if step % 100 == 0:
            print(f"step {step}/{STEPS}: loss {average:.3f}", flush=True)
            average = 0.0
    return drafter


def write_config(folder: Path) -> None:
    generated = generate_config(open_pair(str(folder / "model.safetensors"), DEMO_TARGET, bare=True))
    hidden = ("target_layer_ids", "mask_token_id", "block_size", "rope_theta", "rms_norm_eps", "layer_types")
    (folder / "config.json").write_text(generated.with_values({name: getattr(SPEC, name) for name in hidden}).text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEMO_FOLDER)
    parser.add_argument("--answers", type=Path, help="keep the target's answers here, to train again without them")
    options = parser.parse_args()
    random.seed(SEED)
    torch.manual_seed(SEED)

    prompts, held_out = split()
    target: Any = AutoModelForCausalLM.from_pretrained(DEMO_TARGET, dtype=torch.float32)
    pack_linears(target)
    answers = cached_answers(target, prompts, options.answers)
    drafter = train(answers, target.get_input_embeddings().weight.detach())

    options.out.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.bfloat16() for name, tensor in drafter.state_dict().items()}
    save_file(weights, options.out / "model.safetensors", metadata={"format": "pt"})
    write_config(options.out)
    (options.out / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in held_out))


if __name__ == "__main__":
    main()
