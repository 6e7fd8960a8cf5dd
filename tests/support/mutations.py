"""Sound drafters of each family and layout, as headers without values, and single changes to them."""

import copy
import random
from dataclasses import dataclass, replace

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.export.layouts import Format, formatted
from dflash_core.families.base.fields import ORIGINS_KEY, TARGET_KEY
from dflash_core.pair.examples import DEMO_DRAFTER
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import open_pair
from dflash_core.parsing.dotted import drop, find, put
from scripts.listings import write_listing
from tests.conftest import ROOT
from tests.support.files import write_json

SOURCES = {"dflash": DEMO_DRAFTER, "dspark": ROOT / "tests/trained/dspark", "eagle3": ROOT / "tests/trained/eagle3"}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 64}
SECTIONS = ("dflash_config", "eagle_config", "rope_parameters", "transformer_layer_config")


@dataclass(frozen=True)
class Case:
    name: str
    config: dict
    tensors: tuple[TensorInfo, ...]

    def pair(self, folder, target):
        write_listing(folder / "model.safetensors", self.tensors)
        write_json(folder / "config.json", self.config)
        return open_pair(str(folder), str(target))


def sound_cases(target):
    cases = []
    for family, source in SOURCES.items():
        pair = open_pair(str(source), str(target))
        config, tensors = generate_config(pair), pair.drafter.checkpoint.tensors
        for layout in (Format.DFLASH, Format.SPECULATORS):
            document = {k: v for k, v in formatted(pair, config, layout).items() if k not in (ORIGINS_KEY, TARGET_KEY)}
            rename = pair.drafter.family.exported_name
            plain, is_speculators = pair.drafter.family.plain_name, layout is Format.SPECULATORS
            named = tuple(replace(each, name=rename(plain(each.name), is_speculators)) for each in tensors)
            cases.append(Case(f"{family} in the {layout} layout", document, named))
        if family == "dflash":
            cases.append(Case("dflash with a sliding layer", config.with_values(SLIDING).settings, tensors))
        if family == "eagle3":
            headless = tuple(each for each in tensors if each.name not in ("lm_head.weight", "d2t", "t2d"))
            cases.append(Case("eagle3 without a head", cases[-2].config | {"draft_vocab_size": None}, headless))
    return cases


def _paths(document, prefix=""):
    for key, value in document.items():
        yield prefix + key
        if key in SECTIONS and isinstance(value, dict):
            yield from _paths(value, f"{prefix}{key}.")


def _retyped(value):
    if isinstance(value, list):
        return [str(value[0]), *value[1:]] if value and not isinstance(value[0], str) else "".join(map(str, value[:1]))
    return (
        float(value) if type(value) is int and value % 3 else [value] if isinstance(value, str | dict) else str(value)
    )


def _key_changes(case):
    for path in _paths(case.config):
        value, (section, _, key) = find(case.config, path), path.rpartition(".")
        elsewhere = key if section else f"{next((s for s in SECTIONS if s in case.config), SECTIONS[0])}.{key}"
        changes = {"dropped": None, "nulled": (path, None), "retyped": (path, _retyped(value))}
        changes |= {} if key in SECTIONS else {"moved": (elsewhere, value)}
        changes |= {"doubled": (path, value * 2), "halved": (path, value // 2)} if type(value) is int else {}
        changes |= {"flipped": (path, not value)} if type(value) is bool else {}
        for how, new in changes.items():
            config = copy.deepcopy(case.config)
            drop(config, path)
            if new:
                put(config, *copy.deepcopy(new))
            if config != case.config or how == "retyped":
                yield Case(f"{case.name}: {path} {how}", config, case.tensors)


def _tensor_changes(case):
    for tensor in case.tensors:
        others, (rows, *rest) = tuple(each for each in case.tensors if each is not tensor), tensor.shape
        changes = {
            "missing": (),
            "renamed": (replace(tensor, name=f"my_{tensor.name}"),),
            "under model.": (replace(tensor, name=f"model.{tensor.name}"),),
            "larger": (replace(tensor, shape=(rows * 2, *rest)),),
            "smaller": (replace(tensor, shape=(*tensor.shape[:-1], max(1, tensor.shape[-1] // 2))),),
        }
        for how, new in changes.items():
            if new != (tensor,):
                yield Case(f"{case.name}: {tensor.name} {how}", case.config, others + new)


def mutations(sound, count, seed):
    """Two thirds change a key, and a third a tensor. Without a `count`, all that there are."""
    keys = [each for case in sound for each in _key_changes(case)]
    tensors = [each for case in sound for each in _tensor_changes(case)]
    if count is None:
        return keys + tensors
    chance = random.Random(seed)
    return chance.sample(keys, count - count // 3) + chance.sample(tensors, count // 3)
