"""Which target layers the drafter reads. Id i is the output of layer i, counted from 0."""

from collections.abc import Iterator

from dflash_core.families.base.rule_input import RuleInput, rule
from dflash_core.families.base.scope import MODELLED
from dflash_core.families.dflash.guesses import layer_id_guesses
from dflash_core.families.engines import LLAMACPP, PYTORCH_ENGINES, REVIEWED_ENGINES, SERVER_ENGINES, SGLANG, VLLM
from dflash_core.families.rules.layers import CALIBRATE, IDS, lacks_plus_one
from dflash_core.finding import ERROR, NOTE, SILENT, WARNING, Finding
from dflash_core.formatting import format_value, plural


@rule(knows=REVIEWED_ENGINES, understands=MODELLED)
def ids_are_stated(given: RuleInput) -> Iterator[Finding]:
    if not given.lacks(IDS):
        return
    layers, taps = given.config["num_hidden_layers"], given.proof.taps if given.proof else None
    message = "The config has no target_layer_ids" + (
        f"; fc proves {plural(taps, 'tap')}, but not which." if taps else "."
    )
    fallback = f"llama.cpp refuses it, vLLM takes 3 layers of its choice, and the others space {layers} by a formula."
    refusing = tuple(e for e in PYTORCH_ENGINES if taps and (taps != layers or (e == VLLM and taps != 3)))
    yield Finding(
        ERROR if refusing == PYTORCH_ENGINES else WARNING,
        IDS,
        message,
        fallback,
        fix=given.likeliest_fix(IDS),
        refused_by=(*refusing, LLAMACPP),
    )


@rule(knows=REVIEWED_ENGINES, unseen_by=SERVER_ENGINES)
def last_layer(given: RuleInput) -> Iterator[Finding]:
    last = given.target.num_hidden_layers - 1
    if last in (given.config[IDS] or ()):
        consequence = (
            "The authors' package reads it after the final norm and vLLM before. llama.cpp cannot capture it, nor "
            "can SGLang on Qwen or Llama."
        )
        fix = None if given.guesses[IDS][0].value == given.config[IDS] else given.fix_for_ids()
        refusing = (SGLANG,) if str(given.target.model_type).startswith(("qwen3", "llama")) else ()
        message = f"Layer {last} is the target's last, on which engines disagree."
        yield Finding(WARNING, IDS, message, consequence, fix=fix, refused_by=(*refusing, LLAMACPP))


@rule(knows=REVIEWED_ENGINES)
def shifted_by_one(given: RuleInput) -> Iterator[Finding]:
    ids = given.config[IDS]
    if not ids or IDS in given.measured or given.is_published(IDS) or min(ids) < 0:
        return
    formulas = layer_id_guesses(given.target.num_hidden_layers, len(ids), dflash2=False)[:2]
    usual = [release.settings[IDS] for release in given.releases] + [guess.value for guess in formulas]
    if ids in usual:
        return
    for right in usual:
        if ids in ([i - 1 for i in right], [i + 1 for i in right]):
            message = (
                f"{format_value(ids)} is the usual {format_value(right)} shifted by one. target_layer_ids "
                "count layer outputs; "
                f"only the aux id keys count inputs, and would be {format_value([i + 1 for i in right])}."
            )
            if given.is_gguf and ids < right:
                message = lacks_plus_one(given, right, "the usual ids")
            yield Finding(WARNING, IDS, message, f"{SILENT} {CALIBRATE}", fix=given.fix_for_ids(right), likelier=right)
            return
    if not given.releases:
        message = f"{format_value(ids)} follows no common spacing."
        yield Finding(NOTE, IDS, message, "That is fine if training used these. Calibration can confirm it.")
