"""Whatever we say loads does load, and drafts, in the authors' package."""

import json

import torch
from dflash.model import DFlashDraftModel
from transformers import AutoConfig

from dflash_core.families.base.fields import ORIGINS_KEY
from dflash_core.review.verdict import State
from tests.support.changed_drafters import changed_drafters
from tests.support.files import write_json
from tests.support.tiny import HIDDEN, VOCABULARY, save_target, tiny_model


def draft_logits(folder):
    """As the package's own loader and decoding loop go about it."""
    AutoConfig.from_pretrained(folder)
    model, report = DFlashDraftModel.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    torch.manual_seed(0)
    embedding, taps = torch.randn(VOCABULARY, HIDDEN), torch.randn(1, 9, len(model.target_layer_ids) * HIDDEN)
    scale = float(
        getattr(model.config, "dflash_config", {}).get(
            "input_embedding_scale", getattr(model.config, "input_embedding_scale", 1)
        )
    )
    block = embedding[torch.tensor([3] + [model.mask_token_id] * (model.block_size - 1))][None] * scale
    states = model(position_ids=torch.arange(9 + model.block_size)[None], noise_embedding=block, target_hidden=taps)
    logits = model.compute_logits(states, lambda states: states @ embedding.T)
    assert logits.isfinite().all()
    return logits


def test_whatever_we_say_loads_does(tmp_path):
    target, loaded, failures = save_target(tiny_model("qwen3"), tmp_path / "target"), 0, []
    cases = list(changed_drafters(tmp_path, target, 900))
    for folder, states in cases:
        if states["dflash"] is State.LOADS:
            try:
                draft_logits(folder)
                loaded += 1
            except Exception as error:
                failures.append(f"{folder}: {error!r:.200}")
    assert not failures, "\n".join(failures)
    assert len(cases) / 4 < loaded < 3 * len(cases) / 4

    sound = cases[0][0]
    with_origins, document = draft_logits(sound), json.loads((sound / "config.json").read_text())
    del document[ORIGINS_KEY]
    assert torch.equal(draft_logits(write_json(sound / "config.json", document).parent), with_origins)
