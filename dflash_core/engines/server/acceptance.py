"""Reading and checking the acceptance counts that servers report."""

from collections.abc import Mapping

from dflash_core.runs.records import Acceptance

Counters = Mapping[tuple[str, int | None], float]
"""Prometheus counters by name and, where they have one, draft position."""
IMPOSSIBLE = "impossible acceptance counts, such as more drafts accepted than drafted"


def acceptance_from_histogram(steps: int, drafted: int, accepted: int, histogram: list[int]) -> Acceptance:
    """Entry j of the histogram counts the steps that accepted exactly j drafts."""
    positions = max(len(histogram) - 1, -(-drafted // steps) if steps and histogram else 0)
    survived = [sum(histogram[position + 1 :]) for position in range(positions)]
    return Acceptance(steps=steps, drafted=drafted, accepted=accepted, survived=survived)


def acceptance_from_counters(counters: Counters, prefix: str) -> Acceptance:
    """From the `spec_decode_num_*` counters, which vLLM and llama.cpp name alike."""

    def total(name: str) -> int:
        return round(counters.get((f"{prefix}:spec_decode_num_{name}_total", None), 0))

    by_position = f"{prefix}:spec_decode_num_accepted_tokens_per_pos_total"
    survived = [round(value) for _, value in sorted((k[1], v) for k, v in counters.items() if k[0] == by_position)]
    return Acceptance(
        steps=total("drafts"), drafted=total("draft_tokens"), accepted=total("accepted_tokens"), survived=survived
    )


def is_plausible(counts: Acceptance, tokens: float, requests: float) -> bool:
    """Whether the counts can belong to so many generated tokens. A request's last steps may run past its end."""
    return counts.is_possible and counts.steps + counts.accepted <= tokens + requests * 2 * (counts.drafts + 1)
