"""What a run's figures mean, in words, with the next thing to try."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dflash_core.measure.intervals import Estimate, mean
from dflash_core.measure.records import Record
from dflash_core.measure.summary import Summary, headline, summarise
from dflash_core.units import plural

USELESS_LENGTH = 1.4
MIN_STEPS = 50
SHORTEST_USUAL_WINDOW = 512
ENGINES_DIFFER_BY = 0.03
"""The share by which a sound engine's acceptance length may differ from replay's."""


def explain(summaries: Sequence[Summary], records: Sequence[Record], window: int | None, dtype: str) -> list[str]:
    main = headline(summaries)
    if main is None:
        return []
    own = [record for record in records if record.variant == main.variant]
    return [
        *_best_of_a_sweep(summaries),
        *_near_one(main),
        *_position_cliff(main, own),
        *_context_cliff(own, window),
        *_slower(main),
        *_differences(summaries, dtype),
    ]


def config_or_engine(server: str, served: float, replayed_steps: Sequence[int]) -> str:
    """The engine is blamed only for a gap beyond the interval. `replayed_steps` are the drafts that each accepted.

    Both ran the same prompts, so the spread between prompts cancels. The interval is that of two runs' steps.
    """
    replayed = mean([1 + accepted for accepted in replayed_steps])
    both = f"Acceptance length is {served:.2f} on {server} and {replayed.value:.2f} in replay"
    if replayed.margin is None or len(replayed_steps) < MIN_STEPS:
        return f"{both}, over too few steps to blame the config or the engine. Use more prompts."
    gap, margin = replayed.value - served, max(math.sqrt(2) * replayed.margin, ENGINES_DIFFER_BY * replayed.value)
    both += f", a gap of {Estimate(abs(gap), margin).text()}."
    if gap > margin:
        return (
            f"{both} That is beyond the interval, so it is the engine: it does not run this drafter as this config "
            "says. Check the config that it was given, its dtype, and the review's findings for that engine."
        )
    if -gap > margin:
        return f"{both} The server does better beyond the interval, so it runs another config or drafter than this."
    if replayed.value < USELESS_LENGTH:
        return f"{both} They agree, so the engine is not at fault: it is the config or the drafter. Calibrate it."
    return f"{both} They agree within the interval, so the engine gets what this config can give."


def _best_of_a_sweep(summaries: Sequence[Summary]) -> Iterator[str]:
    for concurrency in dict.fromkeys(summary.variant.concurrency for summary in summaries):
        rivals = [(s.speedup, s) for s in summaries if s.speedup and s.variant.concurrency == concurrency]
        if len(rivals) > 1:
            (speedup, best), (second, runner_up), *_ = sorted(rivals, key=lambda rival: -rival[0].value)
            close = speedup.margin is None or speedup.value - second.value < speedup.margin
            even = f" It breaks even at an acceptance length of {best.break_even:.2f}." if best.break_even else ""
            doubt = f" {runner_up.variant.label} is within its interval." if close else ""
            yield f"Fastest: {best.variant.label}, at {speedup.value:.2f}× plain decoding.{even}{doubt}"


def _near_one(main: Summary) -> Iterator[str]:
    if main.acceptance_length and main.acceptance_length.value < USELESS_LENGTH:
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
    if main.speedup and main.speedup.value < 1:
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
