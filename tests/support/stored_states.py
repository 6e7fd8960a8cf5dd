"""Runs in the engines' interpreter: speculators' own command stores the hidden states of some conversations.

The arguments are the server's URL, a JSON file of [prompt, answer] as tokens, and the folder to make.
"""

import json
import sys
from pathlib import Path

from datasets import Dataset
from speculators.cli.generate_offline_data import generate_offline_data

url, conversations, folder = sys.argv[1:]
rows = [
    {"input_ids": prompt + answer, "loss_mask": [0] * len(prompt) + [1] * len(answer), "seq_len": len(prompt + answer)}
    for prompt, answer in json.loads(Path(conversations).read_text())
]
Dataset.from_list(rows).with_format("torch").save_to_disk(folder)
generate_offline_data(endpoint=f"{url}/v1", preprocessed_data=folder, fail_on_error=True)
