"""Which target layers the drafter reads. Id i is the output of layer i, counted from 0."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.engines import PYTORCH_SERVERS, REVIEWED_ENGINES
from dflash_core.finding import ERROR, NO_LOAD, WARNING, Finding
from dflash_core.formatting import format_value, plural

IDS = "target_layer_ids"
CALIBRATE = "Calibration finds the layers that the drafter was trained on."


def lacks_plus_one(given: RuleInput, meant: list[int], source: str) -> str:
    key = given.drafter.family.gguf.target_layers
    return (
        f"{key} is {format_value(meant)}, which are {source} without the plus one. llama.cpp counts layer "
        f"inputs, so it should be {format_value([i + 1 for i in meant])}."
    )


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def count_matches_fc(given: RuleInput) -> Iterator[Finding]:
    ids = given.config[IDS]
    if ids and given.proof and given.proof.taps and len(ids) != given.proof.taps:
        message = (
            f"The config lists {plural(len(ids), 'layer')}, but fc takes {given.proof.taps} "
            f"({given.proof.evidence['taps']})."
        )
        yield Finding(
            ERROR, IDS, message, f"{NO_LOAD} {CALIBRATE}", fix=given.fix_for_ids(), refused_by=REVIEWED_ENGINES
        )


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def ids_exist(given: RuleInput) -> Iterator[Finding]:
    layers = given.target.num_hidden_layers
    if given.is_gguf and min(given.config[IDS] or [0]) == -1:  # `gguf_file.ids_have_their_plus_one` says why.
        return
    if outside := [i for i in given.config[IDS] or () if not 0 <= i < layers]:
        message = f"Out of range: {format_value(outside)}. The target's layers are 0 to {layers - 1}."
        consequence = f"Engines fail on the first request. {CALIBRATE}"
        fix = given.fix_for_ids()
        yield Finding(ERROR, IDS, message, consequence, fix=fix, refused_by=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def ids_increase(given: RuleInput) -> Iterator[Finding]:
    ids = given.config[IDS] or []
    if len(set(ids)) < len(ids):
        consequence = "The servers capture each layer once, so fc gets too few."
        message = f"{format_value(ids)} repeats a layer."
        fix = given.fix_for_ids()
        yield Finding(WARNING, IDS, message, consequence, fix=fix, refused_by=PYTORCH_SERVERS)
    elif ids != sorted(ids):
        consequence = "The authors' package joins the taps in list order and the servers in layer order."
        yield Finding(WARNING, IDS, f"{format_value(ids)} is not in increasing order.", consequence)
