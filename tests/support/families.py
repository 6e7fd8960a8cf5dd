"""Tiny DSpark and EAGLE-3 drafters with random weights, for the targets that speak three tokens."""

import json
from dataclasses import fields

import torch
from safetensors.torch import save_file

from dflash_core.decode.drafters.dspark import DSparkDrafter
from dflash_core.decode.drafters.eagle3 import Eagle3Drafter
from dflash_core.families.base.spec import Spec
from dflash_core.families.dspark.layout import DSparkSpec
from dflash_core.families.eagle3.layout import Eagle3Spec
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from scripts.mtp_targets import SPOKEN
from tests.support.files import write_json
from tests.support.ggufs import MASK, SIZES, VOCABULARY, own_head
from tests.support.tiny import tiny_spec

ROWS = (*SPOKEN, 300)
DSPARK = {"markov_rank": 32, "sample_from_anchor": True, "confidence_head_with_markov": True}
CASES = {
    "dspark": DSPARK,
    "dspark gated": DSPARK | {"markov_head_type": "gated"},
    "dspark rnn": DSPARK | {"markov_head_type": "rnn"},
    "dspark rnn, aligned as dflash": DSPARK | {"markov_head_type": "rnn", "sample_from_anchor": False},
    "dspark aligned as dflash": DSPARK | {"sample_from_anchor": False},
    "dspark plain confidence": DSPARK | {"confidence_head_with_markov": False},
    "dspark rank 0": {"sample_from_anchor": True},
    "dspark reduced head": DSPARK | {"draft_vocab_size": len(ROWS)},
    "eagle3": {},
    "eagle3 normed residual": {"norm_before_residual": True},
    "eagle3 3.1": {"norm_output": True, "fc_norm": True},
    "eagle3 qwen3": {"norm_before_fc": True},
    "eagle3 normed taps": {"norm_before_fc": True},
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}


def _network(case):
    block = vars(tiny_spec(**SIZES | {"mask_token_id": MASK}))
    if case.startswith("dspark"):
        return DSparkDrafter(DSparkSpec(**block | CASES[case]), has_confidence_head="rank 0" not in case)
    shared = {field.name: block[field.name] for field in fields(Spec)} | {"target_layer_ids": (0, 1, 2)}
    return Eagle3Drafter(Eagle3Spec(**shared | CASES[case]), has_head_norms="qwen3" in case)


def family_drafter(folder, target, case, rows=ROWS):
    """A folder with the weights and config of one of CASES."""
    network, generator = _network(case), torch.Generator().manual_seed(1)
    weights = {
        name: torch.randn(weight.shape, generator=generator) * 0.2 + ("norm" in name)
        for name, weight in network.state_dict().items()
    }
    if (bias := weights.get("markov_head.markov_w2.weight")) is not None and len(bias) == VOCABULARY:
        bias[~torch.isin(torch.arange(VOCABULARY), torch.tensor(SPOKEN))] = 0  # Or it would draft silent tokens.
    if case.startswith("eagle3"):
        weights = {name.replace("layers.0.", "midlayer."): weight for name, weight in weights.items()}
    if case.startswith("eagle3") or "reduced" in case:
        weights |= own_head(rows)
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    if case.startswith("dspark"):  # Without a head, only its class tells it from DFlash.
        write_json(folder / "config.json", {"architectures": ["Qwen3DSparkModel"]})
    config = generate_config(open_pair(str(folder), str(target)))
    values = {name: value for name, value in vars(network.spec).items() if name in config.stated.fields}
    (folder / "config.json").write_text(config.with_values(json.loads(json.dumps(values))).text)
    return folder
