"""Runs in the trainers' interpreter: what follows `-m speculators.train` in each command of a JSON list.

There is no card here, so it is one process, with the kernels that a CPU has.
"""

import json
import sys

import torch
from speculators.train import cli, trainer
from speculators.train.config import TrainConfig

ON_A_CPU = ["--draft-attn-impl", "sdpa", "--loss-implementation", "eager", "--num-workers", "0"]
trainer.get_local_rank, torch.accelerator.synchronize = lambda: "cpu", lambda: None
for words in json.loads(sys.argv[1]):
    flags = words[words.index("speculators.train") + 1 :]
    sys.argv[1:] = flags
    TrainConfig.resolve()
    sys.argv[1:] = [word for word in flags if word != "--fsdp-shard"] + ON_A_CPU + ["--hidden-states-dtype", "float32"]
    cli.main(TrainConfig.resolve())
