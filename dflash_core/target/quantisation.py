"""Targets that the built-in engine would run wrongly, known from their headers."""

from dflash_core.errors import InputError
from dflash_core.target.target import Target

UNSTATED = "unstated"

# Each engine's `quant_method`s for a checkpoint that is already quantised: transformers 5.27, vLLM 0.33, SGLang 0.5.23.
_EVERYWHERE = {"awq", "gptq", "fp8", "mxfp8", "mxfp4", "compressed-tensors", "quark"}
_ON_BOTH_SERVERS = {"modelopt", "modelopt_fp4", "modelopt_mixed", "awq_marlin", "gptq_marlin", "moe_wna16", "humming"}
TRANSFORMERS_METHODS = _EVERYWHERE | {
    "aqlm", "auto-round", "bitnet", "bitsandbytes", "eetq", "fbgemm_fp8", "fouroversix", "fp_quant", "gemma", "higgs",
    "hqq", "quanto", "sinq", "spqr", "torchao", "vptq",
}  # fmt: skip
SERVER_METHODS = {
    "vLLM": _EVERYWHERE | _ON_BOTH_SERVERS | {"modelopt_mxfp8", "fbgemm_fp8", "fp_quant", "torchao"},
    "SGLang": _EVERYWHERE | _ON_BOTH_SERVERS | {"modelopt_fp8", "bitsandbytes", "auto-round", "w8a8_int8", "w8a8_fp8"},
}


def quantisation_of(target: Target) -> str | None:
    """Its `quant_method`, or UNSTATED for quantised weights that no config explains."""
    settings = target.quantization
    if method := settings.get("quant_method"):
        return str(method).lower()
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in settings:  # ModelOpt's own hf_quant_config.json.
        return "modelopt"
    return UNSTATED if settings or any(weight.quantisation for weight in target.checkpoint.weights) else None


def where_to_run(method: str | None) -> str:
    servers = " or ".join(name for name, methods in SERVER_METHODS.items() if method in methods)
    return f"Benchmark it on {servers}, or use the unquantised target." if servers else "Use the unquantised target."


def builtin_refusal(target: Target, rolls_back: bool) -> str | None:
    """transformers loads a quantisation that it does not know without its scales, and says so only in its log.

    `rolls_back` is for live decoding. Recording a trace never undoes a token.
    """
    method, name = quantisation_of(target), target.checkpoint.name
    if method == UNSTATED:
        return (
            f"{name} is quantised, but its config names no quant_method, so no engine here is known to load it "
            "rightly. Restore the config that came with it, or use the unquantised target."
        )
    if method and method not in TRANSFORMERS_METHODS:
        return f"The built-in engine cannot run {name}, which is quantised with {method}. {where_to_run(method)}"
    if rolls_back and target.recurrent_layers and target.model_type and not target.model_type.startswith("qwen3_5"):
        return (
            f"The built-in engine cannot run {target.model_type} targets: it cannot roll their state back after a "
            "rejected draft. Use vLLM or SGLang for them."
        )
    return None


def require_runnable_target(target: Target, rolls_back: bool) -> None:
    if refusal := builtin_refusal(target, rolls_back):
        raise InputError(refusal)
