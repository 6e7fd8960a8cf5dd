"""From a benchmark's settings to the decoder's, and from a request's decoding steps to its record."""

from collections import Counter

from dflash_core.benchmark.request import BenchRequest
from dflash_core.benchmark.weak_spots import token_kind
from dflash_core.decode.chat import Chat
from dflash_core.decode.speculation import DraftSource, Speculation
from dflash_core.decode.steps import Step
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Acceptance, Record, Rejection, Variant


def steps_record(
    variant: Variant, index: int, request: BenchRequest, prompt_tokens: int, steps: list[Step], chat: Chat
) -> Record:
    """The first step is the prefill, which verifies nothing."""
    tokens, verified = [token for step in steps for token in step.tokens], steps[1:]
    accepted, drafted = [len(step.tokens) - 1 for step in verified], sum(step.drafted for step in verified)
    pieces, offset = iter(chat.pieces(tokens)), 0
    spans, rejections = [], []
    for number, step in enumerate(steps, start=-1):
        *drafts, own = (next(pieces) for _ in step.tokens)
        spans += [(text := "".join(drafts), True), (own, False)]
        if step.rejected is not None:
            proposed, wanted = chat.token_text(step.rejected), chat.token_text(step.tokens[-1])
            rejections.append(Rejection(step=number, offset=offset + len(text), proposed=proposed, wanted=wanted))
        offset += len(text) + len(own)
    return Record(
        variant=variant,
        prompt=index,
        category=request.prompts[index].category,
        prompt_tokens=prompt_tokens,
        new_tokens=len(tokens),
        token_ids=tokens,
        spans=[span for span in spans if span[0]],
        acceptance=None if variant.is_baseline else Acceptance.of_steps(accepted, drafted, variant.drafts),
        rejections=None if variant.is_baseline else rejections,
        accepted_kinds=Counter(token_kind(chat.token_text(token)) for step in verified for token in step.tokens[:-1]),
    )


def speculations_of(contender: Contender, source: DraftSource, request: BenchRequest) -> dict[Variant, Speculation]:
    return {
        variant: Speculation(source, variant.drafts, variant.tree_budget, request.min_confidence_of(contender))
        for variant in request.variants_of(contender)
    }
