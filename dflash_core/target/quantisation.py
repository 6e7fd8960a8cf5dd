"""How a target is quantised, and whether transformers can load that. Both are known from its headers."""

from dflash_core.errors import InputError
from dflash_core.target.target import Target

UNSTATED = "unstated"
# The `quant_method`s that transformers 5.27 loads from a checkpoint that is already quantised.
TRANSFORMERS_METHODS = frozenset({
    "aqlm", "auto-round", "awq", "bitnet", "bitsandbytes", "compressed-tensors", "eetq", "fbgemm_fp8", "fouroversix",
    "fp8", "fp_quant", "gemma", "gptq", "higgs", "hqq", "mxfp4", "mxfp8", "quanto", "quark", "sinq", "spqr", "torchao",
    "vptq",
})  # fmt: skip
# Of the GGUF architectures that it maps, those whose logits the tests hold against the model that was converted.
TRANSFORMERS_GGUF_ARCHITECTURES = ("llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe")
TRANSFORMERS_GGUF_TYPES = frozenset({
    "Q4_0", "Q4_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S",
    "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS",
})  # fmt: skip
"""The block types that it unpacks."""


class QuantisationError(InputError):
    """transformers cannot load this method rightly. Another engine may."""

    def __init__(self, message: str, method: str | None) -> None:
        super().__init__(message)
        self.method = method


def quantisation_of(target: Target) -> str | None:
    """Its `quant_method`, or UNSTATED for quantised weights that no config explains. A GGUF needs no method."""
    if target.checkpoint.is_gguf:
        return None
    settings = target.quantization
    if method := settings.get("quant_method"):
        return str(method).lower()
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in settings:  # ModelOpt's own hf_quant_config.json.
        return "modelopt"
    return UNSTATED if settings or any(weight.quantisation for weight in target.checkpoint.weights) else None


def require_known_quantisation(target: Target) -> None:
    """transformers loads a method that it does not know without its scales, and says so only in its log."""
    if target.checkpoint.is_gguf:
        require_loadable_gguf(target)
    method, name = quantisation_of(target), target.checkpoint.name
    if method == UNSTATED:
        raise InputError(
            f"{name} is quantised, but its config names no quant_method, so no engine here is known to load it "
            "rightly. Restore the config that came with it, or use the unquantised target."
        )
    if method and method not in TRANSFORMERS_METHODS:
        raise QuantisationError(f"The built-in engine cannot run {name}, which is quantised with {method}.", method)


def require_loadable_gguf(target: Target) -> None:
    """transformers unpacks a GGUF's weights, but drops its RoPE scaling without a word."""
    checkpoint, obstacle = target.checkpoint, None
    if checkpoint.gguf_architecture not in TRANSFORMERS_GGUF_ARCHITECTURES:
        obstacle = f"is not known to load the architecture {checkpoint.gguf_architecture} rightly"
    elif others := {tensor.dtype for tensor in checkpoint.tensors if tensor.block_bits} - TRANSFORMERS_GGUF_TYPES:
        obstacle = f"cannot unpack its {' or '.join(sorted(others))} tensors"
    elif len(checkpoint.headers) > 1:
        obstacle = "does not load one that is split into parts"
    elif target.rope_scaling or any(tensor.name.startswith("rope_") for tensor in checkpoint.tensors):
        obstacle = "would drop its RoPE scaling"
    if obstacle:
        raise InputError(
            f"The built-in engine cannot run the GGUF {checkpoint.name}: transformers {obstacle}. Benchmark it on "
            "llama.cpp, or use the safetensors target."
        )
