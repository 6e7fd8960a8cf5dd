"""How often the first guess for each hidden field is right, from bare files and without the file of releases.

python -m scripts.benchmarks.first_guesses PAIR_FOLDER...

Each folder has drafter.safetensors, its true config as published.json, and target/.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from dflash_core.api import generate_config, open_pair
from dflash_core.families.registry import stated_config

HIDDEN = (
    "target_layer_ids", "mask_token_id", "block_size", "rope_theta", "rope_scaling", "rms_norm_eps", "layer_types",
    "sliding_window", "is_causal",
)  # fmt: skip


def main(folders: list[Path]) -> None:
    misses = defaultdict(list)
    for folder in folders:
        pair = open_pair(str(folder / "drafter.safetensors"), str(folder / "target"), bare=True)
        guessed = generate_config(pair, releases=())
        truth = stated_config(json.loads((folder / "published.json").read_text()))
        for name in HIDDEN:
            if guessed[name] != truth[name]:
                misses[name].append(folder.name)
    for name in HIDDEN:
        print(f"{name}: {len(folders) - len(misses[name])} of {len(folders)}; wrong for {misses[name]}")


if __name__ == "__main__":
    main([Path(folder) for folder in sys.argv[1:]])
