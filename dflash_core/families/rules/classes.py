"""The drafter's and the target's classes against what each server registers, by the tables in `families/tables/`."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import ANY_DRAFTER, MODELLED
from dflash_core.families.engines import LLAMACPP, LOADERS, REVIEWED_ENGINES, SERVER_ENGINES, SGLANG
from dflash_core.finding import NO_LOAD, NOTE, WARNING, Finding
from dflash_core.formatting import join_truncated


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER)
def drafter_is_modelled(given: RuleInput) -> Iterator[Finding]:
    if not (parts := list(given.design.unmodelled)):
        return
    message = f"DFlash Lens does not model {join_truncated(parts)}, so the config is neither reviewed nor changed."
    if knowing := [
        each.label_with_version for each in LOADERS.values() if given.design.architecture in each.drafter_classes
    ]:
        message += f" Its class is registered by {join_truncated(knowing)}."
    consequence = "An installed engine can say whether it loads: ask it."
    gist = f"{parts[0]} is not modelled"
    yield Finding(WARNING, "architectures", message, consequence, gist=gist, unknown_to=REVIEWED_ENGINES)


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def sglang_has_the_class(given: RuleInput) -> Iterator[Finding]:
    """It looks the name up as it stands. vLLM has every class that we model, some under a name that it derives."""
    named, only = given.design.architecture, (SGLANG,)
    is_right = named in given.drafter.family.architectures(given.drafter.kind)
    if is_right and not given.is_speculators and named not in LOADERS[SGLANG].drafter_classes:
        message = f"{LOADERS[SGLANG].label_with_version} has no class {named}."
        yield Finding(NOTE, "architectures", message, NO_LOAD, engines=only, refused_by=only, gist=f"no class {named}")


@rule(knows=REVIEWED_ENGINES, understands=ANY_DRAFTER, unseen_by=(LLAMACPP,))
def target_can_be_tapped(given: RuleInput) -> Iterator[Finding]:
    checkpoint, method = given.target.checkpoint, given.drafter.family.method
    name = checkpoint.gguf_architecture or next(iter(given.target.architectures), None)
    for engine in (LLAMACPP,) if checkpoint.is_gguf else SERVER_ENGINES:
        label, only, can_tap = LOADERS[engine].label_with_version, (engine,), LOADERS[engine].can_tap(name, method)
        target = f"a {name} target" if name else "a target that names no class"
        if can_tap is None:
            message = f"Whether {label} can give a drafter the layers of {target} is not known here."
            consequence = "If it cannot, its server fails."
            yield Finding(NOTE, "architectures", message, consequence, engines=only, unknown_to=only, gist=target)
        elif not can_tap:
            message = f"{label} cannot give a drafter of the method {method} the layers of {target}."
            yield Finding(
                NOTE, "architectures", message, "Its server fails.", engines=only, refused_by=only, gist=target
            )
