"""A whole calibration: trace, search, and confirm on prompts that the search did not see."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dflash_core.calibration import dimensions
from dflash_core.calibration.block_dimensions import (
    attention_dimensions,
    attention_layouts,
    embedding_scale_dimensions,
    mask_token_dimension,
    shown_masks,
)
from dflash_core.calibration.dimensions import MIN_MASK_LEAD
from dflash_core.calibration.request import CalibrationRequest
from dflash_core.calibration.scorer import Scorer, ScoringWeights
from dflash_core.calibration.search import Search, held_out_lead
from dflash_core.calibration.settings_found import SEARCHED_FIELDS, Certainty, SettingResult, applied, searched_fields
from dflash_core.calibration.verdict import (
    FEWEST_PROMPTS,
    HELD_OUT_SHARE,
    USEFUL_LENGTH,
    Calibration,
    surplus_over_useful,
)
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.config.config import Config
from dflash_core.decode.load_drafter import build_proposer, read_weights
from dflash_core.decode.packed import fast_linear
from dflash_core.decode.speculation import Speculation
from dflash_core.errors import InputError
from dflash_core.families.base.measured import measured_on
from dflash_core.families.base.spec import Spec
from dflash_core.families.dflash.spec import DrafterSpec
from dflash_core.limits import MOST_SEARCHED_PROMPTS, SHORT_PROMPT_TOKENS
from dflash_core.origins import Origin, Provenance
from dflash_core.pair.pair import Pair
from dflash_core.replay.replay import Shortlist, step_counts
from dflash_core.replay.trace import Trace
from dflash_core.replay.trace_file import TracedPrompt
from dflash_core.runs.reporter import Reporter
from dflash_core.stats.intervals import MIN_TERMS, Column, Estimate, difference_of_ratios, ratio
from dflash_core.store.facts import RunFacts
from dflash_core.target.fingerprint import fingerprint_of
from dflash_core.target.layer_types import SLIDING

LONG_PROMPTS_TO_HOLD_OUT = 4
SEARCH_BLOCK_SIZES = (8, 10, 16)
BLOCK_SIZES = (4, 8, 10, 16)
BLOCK_SIZE_PROMPTS = 8
BLOCK_SIZE_TOLERANCE = 0.015


def calibrate(request: CalibrationRequest, pair: Pair, config: Config, reporter: Reporter) -> Calibration:
    start, trace = config.spec, Trace(pair.target, request, reporter)
    drafter_sha256, fingerprint = (
        checkpoint_digest(pair.drafter.checkpoint, reporter.stage),
        fingerprint_of(pair.target),
    )
    weights = {pair.drafter.checkpoint.location: drafter_sha256, pair.target.checkpoint.location: trace.target_sha256}
    reporter.add_facts(RunFacts(drafter_sha256=drafter_sha256, weights=weights))
    distinct = list({path: index for index, path in reversed(list(enumerate(trace.paths)))}.values())
    sequences = trace.sequences(start.target_layer_ids, sorted(distinct)[:MOST_SEARCHED_PROMPTS])
    layers = pair.target.num_hidden_layers if trace.has_every_layer else 0
    if not layers:  # Among a few layers, a neighbour of the true tap would win and look measured.
        reporter.note("This trace holds only some layers, so the layer ids were not searched.")
    short, long, held_out = _split(sequences, layers)

    def load_drafter() -> ScoringWeights:
        embedding, head = trace.embedding_and_lm_head()
        weights = read_weights(pair.drafter, embedding, reporter.stage)
        proposer = build_proposer(start, weights, embedding, fast_linear(head))
        shortlist = Shortlist(proposer, weights.get("lm_head.weight", head), sequences)
        return ScoringWeights(proposer, weights["fc.weight"], shortlist)

    scorer = Scorer(load_drafter)
    search = Search(scorer, start, request.stated, reporter)

    def counts_on(prompts: Sequence[TracedPrompt], spec: Spec) -> tuple[Column, Column]:
        speculation = Speculation(scorer.loaded.proposer.with_spec(spec), spec.drafts)
        return step_counts(speculation, scorer.loaded.shortlist, prompts, request.max_new_tokens)

    def outcome(after: tuple[Column, Column], **found: Any) -> Calibration:
        return Calibration(
            before=_length(before),
            after=_length(after),
            change=difference_of_ratios(after, before),
            useful_surplus=surplus_over_useful(*after),
            held_out_prompts=sorted(each.index for each in held_out),
            answers_from_file=request.answers_from_file,
            target_fingerprint=fingerprint,
            measured_on=measured_on(drafter_sha256, trace.target_sha256, fingerprint),
            **found,
        )

    before = counts_on(held_out, start)
    rope = dimensions.rope_dimensions(pair.target, start)
    block = start if isinstance(start, DrafterSpec) else None
    inputs = [
        *dimensions.switch_dimensions(start),
        *(embedding_scale_dimensions(pair.target, block) if block else []),
        *([mask_token_dimension(pair.target, block, lambda: scorer.loaded.proposer.embedding)] if block else []),
        *(dimensions.layer_dimensions(len(start.target_layer_ids), layers) if layers else []),
    ]
    longest_context = _longest_shared_context(short)
    attention = attention_dimensions(block, longest_context) if block else []
    quick = [*([attention_layouts(block, longest_context)] if block else []), *inputs, *rope, *attention]
    if block and "block_size" not in request.stated:
        # Full layers see their whole block, so the search must run one near the trained size. It starts with the
        # cheapest, and replay settles the size later.
        sizes = sorted({*SEARCH_BLOCK_SIZES, block.block_size})
        search.best = replace(block, block_size=sizes[0])
        quick.append(dimensions.listed_values("block_size", sizes))
    search.optimise(quick, short, thorough=False)
    reporter.stage("Trying the winner on held-out prompts")
    if _length(after := counts_on(held_out, search.best)).value < USEFUL_LENGTH:
        return outcome(after, values={}, results=[], by_block_size={})

    search.searched.clear()
    search.optimise([*inputs, *rope, *attention], short, thorough=True)
    confirming = held_out
    if long:
        scorer.unload()  # The target may have to load again, for these prompts' new taps.
        long = trace.sequences(search.best.target_layer_ids, [each.index for each in long])
        long, long_held_out = (long[::2], long[1::2]) if len(long) >= LONG_PROMPTS_TO_HOLD_OUT else (long, [])
        longest_context, mixed, confirming = _longest_shared_context(long), [*long, *short], [*held_out, *long_held_out]
        if block:
            attention = attention_dimensions(block, longest_context)
            search.search_dimension(attention_layouts(block, longest_context), mixed, thorough=True)
            search.searched.pop(("attention", None))
        search.optimise([*attention, *rope], mixed, thorough=True)
    by_size, overruled = {}, list[SettingResult]()
    if block and isinstance(best := search.best, DrafterSpec):
        best, overruled = shown_masks(
            block, best, longest_context, lambda *both: held_out_lead(scorer, both, confirming, MIN_MASK_LEAD)
        )
        search.best = best
        reporter.stage("Choosing a block size by replay")
        sizes, few = sorted({*BLOCK_SIZES, block.block_size}), short[:BLOCK_SIZE_PROMPTS]
        by_size = {size: _length(counts_on(few, replace(best, block_size=size))) for size in sizes}
    reporter.stage("Measuring margins on held-out prompts")
    by_name = {result.name: result for result in (*search.results(held_out, confirming), *overruled)}
    results = [_with_window_remark(result, search.best, longest_context) for result in by_name.values()]
    results += [_block_size_result(by_size)] if by_size else []
    results.sort(key=lambda result: (SEARCHED_FIELDS.index(result.field), result.slot or 0))
    origins = dict.fromkeys(request.stated, Provenance(Origin.FILE, "stated")) | config.origins
    found = applied(results, Config(config.document, origins))  # What is judged is the config that the user would get.
    values = {name: found[name] for name in searched_fields(found)}
    score_gain = held_out_lead(scorer, [found.spec, start], held_out)
    after = counts_on(held_out, found.spec)
    return outcome(after, values=values, results=results, by_block_size=by_size, score_gain=score_gain)


def _length(counts: tuple[Column, Column]) -> Estimate:
    return ratio(*counts) or Estimate(1.0, None)


def _split(
    sequences: Sequence[TracedPrompt], layers: int
) -> tuple[list[TracedPrompt], list[TracedPrompt], list[TracedPrompt]]:
    """Split into short prompts to search on, long ones to test the window, and short ones to hold out.

    A short one must have so many `layers`. The same prompts always give the same split.
    """
    answered = [each for each in sequences if len(each.tokens) - each.prompt_length > 2]
    random.Random(0).shuffle(answered)
    short = [each for each in answered if each.prompt_length <= SHORT_PROMPT_TOKENS and len(each.layers) >= layers]
    if len(short) < FEWEST_PROMPTS:
        raise InputError(
            f"Calibration needs {FEWEST_PROMPTS} prompts of at most {SHORT_PROMPT_TOKENS} tokens that "
            f"the target answers with more than 2 tokens, among the first {MOST_SEARCHED_PROMPTS}. "
            f"There are {len(short)}."
        )
    held = max(round(len(short) * HELD_OUT_SHARE), MIN_TERMS)
    long = sorted((each for each in answered if each not in short), key=lambda each: -each.prompt_length)
    return short[held:], long, short[:held]


def _longest_shared_context(sequences: Sequence[TracedPrompt]) -> int:
    """The longest context that at least two prompts reach. An interval needs two."""
    return sorted(len(each.tokens) for each in sequences)[-2:][0]


def _block_size_result(by_size: dict[int, Estimate]) -> SettingResult:
    """Larger blocks cost more to verify, so the smallest that loses almost nothing is recommended."""
    top = max(estimate.value for estimate in by_size.values())
    size = min(size for size, estimate in by_size.items() if estimate.value >= top * (1 - BLOCK_SIZE_TOLERANCE))
    advice = f"replay recommends {size}, the smallest within {BLOCK_SIZE_TOLERANCE:.1%} of the best acceptance length"
    return SettingResult(field="block_size", value=size, certainty=Certainty.RECOMMENDED, remark=advice)


def _with_window_remark(result: SettingResult, best: Spec, longest_context: int) -> SettingResult:
    """Mark the window as untested if no prompt is longer than it."""
    window = best.sliding_window if isinstance(best, DrafterSpec) and SLIDING in best.layer_types else None
    if result.field != "sliding_window" or (window and window < longest_context):
        return result
    remark = f"untested: the prompts reach {longest_context} tokens, so no longer window can show"
    # A later dimension may have made every layer full, which leaves no window.
    return result.model_copy(
        update={"value": window, "certainty": Certainty.UNDETERMINED, "remark": remark, "margin": None}
    )
