"""Run by vLLM's interpreter with a target and drafters' folders: what the engines' config classes make of each.

Prints, by folder, the error or the settings that were read.
"""

import json
import sys
from pathlib import Path

from speculators import SpeculatorModelConfig
from vllm.config import ModelConfig, ParallelConfig, SpeculativeConfig

target, *folders = sys.argv[1:]
model, found = ModelConfig(model=target, dtype="float32", max_model_len=64), {}
for folder in folders:
    try:
        document = json.loads(Path(folder, "config.json").read_text())
        own = SpeculatorModelConfig.from_dict(document).to_dict() if "speculators_model_type" in document else {}
        around = {"target_model_config": model, "target_parallel_config": ParallelConfig()}
        draft = SpeculativeConfig(method="dflash", model=folder, num_speculative_tokens=3, **around).draft_model_config
        found[folder] = {"vllm": draft.hf_config.to_dict(), "speculators": own}
    except Exception as error:
        found[folder] = {"error": f"{error!r:.300}"}
print(json.dumps(found, default=str))
