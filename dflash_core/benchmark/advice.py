"""What a run's figures mean, in words, with the next thing to try."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dflash_core.benchmark.summary import Summary, summarise
from dflash_core.formatting import plural
from dflash_core.runs.records import Record
from dflash_core.runs.request import Method
from dflash_core.stats.intervals import MIN_TERMS, Estimate, mean
from dflash_core.stats.ranking import BY_DIFFERENCE

USELESS_LENGTH = 1.4
MIN_STEPS = 50
SHORTEST_USUAL_WINDOW = 512
ENGINES_DIFFER_BY = 0.03
"""The share by which a sound engine's acceptance length may differ from replay's."""
AGREEMENT_WITHIN = 0.1
"""A larger gap counts as agreement only if its whole interval is within this share."""
POOR_LENGTH = 2.0
THINKING = {None: "as the chat template has it", True: "on", False: "off"}


def explain(
    main: Summary, summaries: Sequence[Summary], records: Sequence[Record], window: int | None, dtype: str
) -> list[str]:
    """`main` is the best of `summaries`."""
    own = [record for record in records if record.variant == main.variant]
    return [
        *_near_one(main),
        *_position_cliff(main, own),
        *_context_cliff(own, window),
        *_slower(main),
        *_too_few_for_the_load(summaries),
        *_differences(summaries, dtype),
    ]


def other_thinking_mode(main: Summary, thinking: bool | None) -> Iterator[str]:
    """After a poor result, suggest the other thinking mode. Call this only for a target that has one."""
    if main.acceptance_length and main.acceptance_length.value < POOR_LENGTH:
        other = "on, and off" if thinking is None else THINKING[not thinking]
        yield (
            f"This ran with thinking {THINKING[thinking]}. A drafter drafts poorly in the mode that it was not trained "
            f"on, so try it with thinking {other}."
        )


def config_or_engine(server: str, served: float, replayed_steps: Sequence[int], paired: Estimate | None = None) -> str:
    """Say whether a server's acceptance length agrees with replay's.

    `replayed_steps` has the accepted drafts of each replayed step, and `paired` is replay's length minus the server's.
    A server that gives only totals cannot be paired by prompt, so its interval is estimated from the steps.
    """
    replayed = mean([1 + accepted for accepted in replayed_steps])
    both = f"Acceptance length is {served:.2f} on {server} and {replayed.value:.2f} in replay"
    if replayed.margin is None or len(replayed_steps) < MIN_STEPS:
        return f"{both}, over too few steps to blame the config or the engine. Use more prompts."
    is_paired = paired is not None and paired.margin is not None
    gap = paired if paired and is_paired else Estimate(replayed.value - served, math.sqrt(2) * replayed.margin)
    both += f", a gap of {Estimate(abs(gap.value), gap.margin).text()}."
    is_slight = abs(gap.value) <= ENGINES_DIFFER_BY * replayed.value
    if BY_DIFFERENCE.is_ahead(gap) and not is_slight:
        return (
            f"{both} That is beyond the interval, so it is the engine: it does not run this drafter as this config "
            "says. Check the config that it was given, its dtype, and the review's findings for that engine."
        )
    if BY_DIFFERENCE.is_behind(gap) and not is_slight:
        return f"{both} The server does better beyond the interval, so it runs another config or drafter than this."
    if not is_slight and max(gap.high, -gap.low) > AGREEMENT_WITHIN * replayed.value:
        pairing = "" if is_paired else ", or a server that reports acceptance with each request"
        return f"{both} That is inconclusive: it may be chance, or a real loss. More prompts would settle it{pairing}."
    if replayed.value < USELESS_LENGTH:
        return f"{both} They agree, so the engine is not at fault: it is the config or the drafter. Calibrate it."
    return f"{both} They agree, so the engine gets what this config can give."


def _too_few_for_the_load(summaries: Sequence[Summary]) -> Iterator[str]:
    loads = [s.variant.concurrency for s in summaries if s.requests < MIN_TERMS * s.variant.concurrency]
    if (most := max(loads, default=1)) > 1:
        yield f"At {most} requests at once, the timings get an interval from {MIN_TERMS * most} prompts on."


def _near_one(main: Summary) -> Iterator[str]:
    if (
        Method(main.variant.method).has_file
        and main.acceptance_length
        and main.acceptance_length.value < USELESS_LENGTH
    ):
        yield (
            f"An acceptance length of {main.acceptance_length.value:.2f} means that almost no draft is accepted. "
            "Either the config is wrong (layer ids, mask token), or the drafter was not trained for this target, these "
            "prompts or this thinking mode. Calibrate tells which."
        )


def _position_cliff(main: Summary, own: list[Record]) -> Iterator[str]:
    """Acceptance always falls with position. A cliff is a fall far steeper than those before it."""
    shares = main.by_position
    if own[0].acceptance and sum(r.acceptance.steps for r in own if r.acceptance) < MIN_STEPS:
        return
    for position, (before, after) in enumerate(pairwise(shares), start=1):
        if position > 1 and before > 0.15 and after / before < 0.3 * before / shares[position - 2]:
            yield (
                f"Acceptance drops from {before:.0%} to {after:.0%} after draft position {position}. The drafter may "
                f"have been trained on a shorter block, or run with other masks. Try {position} drafts, and check "
                "block_size, layer_types and is_causal."
            )
            return


def _context_cliff(own: list[Record], window: int | None) -> Iterator[str]:
    limit = window or SHORTEST_USUAL_WINDOW
    halves = [[record for record in own if (record.prompt_tokens > limit) == is_long] for is_long in (False, True)]
    if not all(halves):
        return
    short, long = (summarise(half)[0].acceptance_length for half in halves)
    if short and long and short.value >= USELESS_LENGTH and long.value - 1 < 0.4 * (short.value - 1):
        cause = "The engine may be ignoring the window" if window else "The drafter may need a sliding window"
        yield (
            f"Acceptance length is {short.value:.2f} on prompts of up to {limit:,} tokens and {long.value:.2f} on "
            f"longer ones. {cause}, or rope_theta may be wrong, unless those prompts are simply harder. Calibrate "
            "with them."
        )


def _slower(main: Summary) -> Iterator[str]:
    if main.speedup and main.speedup.value + (main.speedup.margin or 0) < 1:
        even = f" It would break even at an acceptance length of {main.break_even:.2f}." if main.break_even else ""
        yield (
            f"This is slower than plain decoding ({main.speedup.value:.2f}×): each step costs more than its accepted "
            f"drafts save.{even} Try fewer drafts, or fewer requests at once."
        )


def _differences(summaries: Sequence[Summary], dtype: str) -> Iterator[str]:
    for summary in summaries:
        if summary.differences:
            first = summary.differences[0]
            cause = (
                "In float32 that should happen only at an almost exact tie."
                if dtype == "float32"
                else "In 16-bit types near ties often flip when tokens are scored together: a note, not a failure."
            )
            yield (
                f"{summary.variant.label}: {len(summary.differences)} of {plural(summary.compared, 'output')} differ "
                f"from plain decoding, first at {first.unit} {first.position + 1} of prompt {first.prompt + 1}. {cause}"
            )
            return
