"""From a request's decoding steps to its record."""

from dflash_core.decode.generate import Step
from dflash_core.workload.records import Acceptance, Record, Variant
from dflash_core.workload.request import BenchRequest


def steps_record(variant: Variant, index: int, request: BenchRequest, prompt_tokens: int, steps: list[Step]) -> Record:
    """The first step is the prefill, which verifies nothing."""
    tokens, verified = [token for step in steps for token in step.tokens], steps[1:]
    accepted, drafted = [len(step.tokens) - 1 for step in verified], sum(step.drafted for step in verified)
    return Record(
        variant=variant,
        prompt=index,
        category=request.prompts[index].category,
        prompt_tokens=prompt_tokens,
        new_tokens=len(tokens),
        token_ids=tokens,
        acceptance=None if variant.is_baseline else Acceptance.of_steps(accepted, drafted, variant.drafts),
    )
