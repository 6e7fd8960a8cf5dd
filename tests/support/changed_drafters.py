"""Seeded changes to a sound drafter's config and tensor names, such as people and their tools make."""

import random
from copy import deepcopy

from safetensors.torch import save_file

from dflash_core.api import InputError, generate_config, open_pair, review_config
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.dflash.fields import FIELDS
from dflash_core.parsing.dotted import drop, find, put
from dflash_core.review.verdict import verdicts
from dflash_core.target.layer_types import FULL, SLIDING
from tests.support.files import write_json
from tests.support.tiny import random_weights, tiny_spec

PLACES = [place for field in FIELDS.values() for place in field.places] + ["dflash_config", "rope_parameters"]
VALUES = [
    None,
    0,
    1,
    -1,
    2,
    7,
    16,
    0.5,
    1e6,
    True,
    False,
    "7",
    "gelu",
    "llama",
    "float32",
    [],
    [0],
    [1, 0],
    {},
    [SLIDING, FULL],
]
ROPES = [
    {"rope_type": kind} | more
    for kind in ("yarn", "linear", "llama3", "dynamic", "new", "default")
    for more in ({}, {"factor": 2.0})
]
RENAMES = [
    ("fc.", "encoder.fc."),
    ("fc.", "context_proj."),
    (".mlp.", "._orig_mod.mlp."),
    ("q_proj", "wq"),
    ("layers.1.", "layers.2."),
    ("q_norm", "query_norm"),
]


def change_config(chance, document, prefix):
    place, how = prefix + chance.choice(PLACES), chance.random()
    if how < 0.35:
        drop(document, place)
    elif how < 0.5:
        put(document, place, None)
    elif how < 0.6:
        put(document, prefix + chance.choice(["rope_scaling", "rope_parameters"]), deepcopy(chance.choice(ROPES)))
    elif how < 0.7 and type(find(document, place)) is int:
        put(document, place, find(document, place) + chance.choice([-1, 1]))
    else:
        put(document, place, deepcopy(chance.choice(VALUES)))


def changed_names(chance, weights):
    how, victim = chance.random(), chance.choice(sorted(weights))
    if how < 0.8:
        return weights
    if how < 0.85:
        return {name: weight for name, weight in weights.items() if name != victim}
    if how < 0.88:
        return weights | {victim.replace("weight", chance.choice(["bias", "weight_scale"])): weights[victim].clone()}
    if how < 0.93:
        prefix = chance.choice(["model.", "module.", "draft_model."])
        return {prefix + name: weight for name, weight in weights.items()}
    old, new = chance.choice(RENAMES)
    return {name.replace(old, new): weight for name, weight in weights.items()}


def changed_drafters(folder, target, count, layout=Format.DFLASH):
    """Yields each one's folder, and its verdicts by engine. Those that cannot be opened at all are left out."""
    chance, weights = random.Random(0), random_weights(tiny_spec())
    save_file(weights, bare := folder / "bare.safetensors")
    pair = open_pair(str(bare), str(target))
    sound = formatted(pair, generate_config(pair), layout)
    for number in range(count):
        document = deepcopy(sound)
        for _ in range(chance.randint(1, 2) if number else 0):
            is_inner = layout is Format.SPECULATORS and chance.random() < 0.5
            change_config(chance, document, "transformer_layer_config." * is_inner)
        own = write_json(folder / str(number) / "config.json", document).parent
        save_file(changed_names(chance, weights) if number else weights, own / "model.safetensors")
        try:
            findings = review_config(open_pair(str(own), str(target)))
        except InputError:
            continue
        yield own, {verdict.engine: verdict.state for verdict in verdicts(findings)}
