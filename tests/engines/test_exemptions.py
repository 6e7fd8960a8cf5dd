"""What we take for an MTP head's exemption from quantisation, against the official vLLM's own matching."""

import json
import shlex
import subprocess

import pytest

from dflash_core.families.mtp.exemption import missing_entries, plain_modules, with_exemption
from dflash_core.families.mtp.head import own_head
from dflash_core.pair.examples import SHAPES_TARGET
from dflash_core.pair.pair import open_model
from dflash_core.target.target import read_target
from tests.support.asking import interpreter
from tests.support.files import write_example, write_json

pytestmark = pytest.mark.engines

ARE_EXEMPT = """
import json, sys
from vllm.model_executor.layers.quantization.compressed_tensors.utils import should_ignore_layer
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.quantization.utils.quant_utils import is_layer_skipped

def is_exempt(module, settings):
    if settings["quant_method"] == "fp8":
        config = Fp8Config.from_config(settings)
        return is_layer_skipped(module, config.ignored_layers, match_mode=config.ignored_layers_match_mode)
    return should_ignore_layer(module, settings["ignore"])

modules, cases = json.load(sys.stdin)
print(json.dumps([all(is_exempt(module, settings) for module in modules) for settings in cases]))
"""
ENTRIES = [[], ["mtp"], ["mtp.*"], ["re:.*mtp.*"], ["re:mtp\\.layers.*"], ["mtp.fc"]]
CASES = [
    *({"quant_method": "compressed-tensors", "ignore": entries} for entries in ENTRIES),
    *({"quant_method": "fp8", "activation_scheme": "dynamic", "modules_to_not_convert": each} for each in ENTRIES),
]


def test_vllm_exempts_a_head_exactly_where_we_say_so_and_after_every_fix(tmp_path):
    folder = write_example(SHAPES_TARGET, tmp_path)
    config, ours, mended = json.loads((folder / "config.json").read_text()), [], []
    for settings in CASES:
        write_json(folder / "config.json", config | {"quantization_config": settings})
        head = own_head(read_target(open_model(str(folder))))
        ours.append(missing_entries(head, settings) is None)
        mended.append(with_exemption(head, settings))
    asked = json.dumps([plain_modules(head), CASES + mended])
    done = subprocess.run(
        [*shlex.split(interpreter("vllm")), "-c", ARE_EXEMPT], input=asked, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout.splitlines()[-1]) == ours + [True] * len(mended) and sum(ours) == 1
