"""Whether vLLM can record a target's trace, and the command by which a user starts one for that."""

from collections.abc import Collection

from dflash_core.engines.registry import VLLM
from dflash_core.engines.vllm import tokens_in_a_block
from dflash_core.engines.vllm_extraction import extraction_command
from dflash_core.errors import InputError
from dflash_core.hardware.cards import sized_card
from dflash_core.hardware.plan.caches import RecurrentCache, target_caches
from dflash_core.hardware.plan.setting import USUAL_CONTEXT_LENGTH, Setting
from dflash_core.limits import TRACE_BATCH_PROMPTS
from dflash_core.runs.options import validated
from dflash_core.runs.request import Method
from dflash_core.store.home import data_folder
from dflash_core.target.borrowed import borrowed_matrices
from dflash_core.target.quantisation import UNSTATED, quantisation_of, require_known_quantisation
from dflash_core.target.target import Target

SPARE_TOKENS = 16
"""In a server's context, for each answer. Extraction drafts a token, and an answer may be longer when encoded again."""
EVERY_LAYER_CONTEXT = 1024
"""For a server that writes every layer, whose cache would hold no more at 27B."""
_ANY_GPU = sized_card(80)


def require_extractable(target: Target) -> None:
    """For any source but the built-in one. Only headers are read."""
    if cause := VLLM.why_not_target(target.checkpoint):
        raise InputError(cause)
    if quantisation_of(target) == UNSTATED:
        require_known_quantisation(target)
    borrowed_matrices(target)


def why_not_by_vllm(target: Target) -> str | None:
    """None if a job may turn to vLLM unasked."""
    try:
        require_extractable(target)
        VLLM.program()
    except InputError as error:
        return str(error)
    if (method := quantisation_of(target)) and method not in VLLM.loader.quantisations:
        return f"{VLLM.loader.label_with_version} does not list {method}."
    if target.architectures and VLLM.loader.can_tap(target.architectures[0], Method.EAGLE3) is False:
        return f"{VLLM.loader.label_with_version} cannot hand out the hidden states of a {target.architectures[0]}."
    return None


def in_whole_blocks(target: Target, setting: Setting) -> Setting:
    """With a context that vLLM can cut into large pages. For a hybrid, an odd one would take a page for each token."""
    layers, tokens = target_caches(target) or (), setting.context_length
    if any(isinstance(layer, RecurrentCache) for layer in layers):
        tokens += -tokens % tokens_in_a_block(layers, setting, _ANY_GPU)
    return setting.model_copy(update={"context_length": min(tokens, target.max_position_embeddings or tokens)})


def usual_folder() -> str:
    """For an attached server's files. It is in the data folder, since they hold the prompts."""
    return str(data_folder("extraction"))


def command_to_attach(
    target: Target,
    layers: Collection[int],
    folder: str,
    dtype: str,
    context_length: int | None = None,
    port: int | None = None,
) -> list[str]:
    usual = EVERY_LAYER_CONTEXT if len(layers) >= target.num_hidden_layers else USUAL_CONTEXT_LENGTH
    setting = validated(
        Setting, context_length=context_length or usual, max_sequences=TRACE_BATCH_PROMPTS, drafts=1, dtype=dtype
    )
    return extraction_command(target, layers, folder, in_whole_blocks(target, setting), setting.dtype, port)
