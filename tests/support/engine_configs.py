"""Run by vLLM's interpreter with a target and drafters' folders: what the engines' config classes make of each.

Prints, by folder and reader, the error or the settings that were read.
"""

import json
import sys
from pathlib import Path

from speculators import SpeculatorModelConfig
from vllm.config import ModelConfig, ParallelConfig, SpeculativeConfig

target, *folders = sys.argv[1:]
model = ModelConfig(model=target, dtype="float32", max_model_len=64)


def by_vllm(folder):
    around = {"target_model_config": model, "target_parallel_config": ParallelConfig()}
    draft = SpeculativeConfig(method="dflash", model=folder, num_speculative_tokens=3, **around).draft_model_config
    return draft.hf_config.to_dict()


def by_speculators(folder):
    document = json.loads(Path(folder, "config.json").read_text())
    return SpeculatorModelConfig.from_dict(document).to_dict() if "speculators_model_type" in document else {}


def outcome(reader, folder):
    try:
        return reader(folder)
    except Exception as error:
        return {"error": f"{error!r:.300}"}


found = {each: {"vllm": outcome(by_vllm, each), "speculators": outcome(by_speculators, each)} for each in folders}
print(json.dumps(found, default=str))
