"""Reviews every drafter config in the folders given, such as checkouts of trainers, and generates a config from each.

A config does not name its target, so each gets one of its own width and vocabulary, deep enough for its layer ids.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dflash_core.api import generate_config, open_pair, review_config
from dflash_core.families.kind import kind_of_config
from dflash_core.families.registry import stated_config
from dflash_core.finding import errors
from dflash_core.parsing.dotted import find, has


def _leaves(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def changed_values(stated: dict[str, Any], generated: dict[str, Any]) -> list[str]:
    """The paths of the stated values that the generated config lacks or has otherwise."""
    return [path for path, value in _leaves(stated) if not has(generated, path) or find(generated, path) != value]


def _target_for(document: dict[str, Any]) -> dict[str, Any]:
    config = stated_config(document)
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "hidden_size": config["target_hidden_size"] or config["hidden_size"],
        "vocab_size": config["vocab_size"],
        "num_hidden_layers": config["num_target_layers"] or max(config["target_layer_ids"] or [28]) + 4,
    }


def main(folders: list[Path]) -> None:
    counts = dict.fromkeys(("configs", "not modelled", "with an error", "with a value changed"), 0)
    for path in sorted(path for folder in folders for path in folder.rglob("*.json")):
        try:
            document = json.loads(path.read_bytes())
        except ValueError:
            continue
        if not isinstance(document, dict) or not kind_of_config(document).has_config:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            (target := Path(scratch, "config.json")).write_text(json.dumps(_target_for(document)))
            pair = open_pair(str(path), str(target))
            found, changed = errors(review_config(pair)), changed_values(document, generate_config(pair).document)
        is_modelled = pair.drafter.family.design(pair.drafter, pair.drafter.stated).is_modelled
        for name, holds in zip(counts, (True, not is_modelled, found, changed), strict=True):
            counts[name] += bool(holds)
        for line in (*(f"{each.field}: {each.message}" for each in found), *(f"{each} changed" for each in changed)):
            print(f"{path.name}: {line}")
    print(", ".join(f"{count} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
