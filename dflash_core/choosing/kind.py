"""A choice as a kind of job. Its request is a benchmark's, in which every contender gets the same draft lengths."""

from collections.abc import Sequence
from typing import Any

from dflash_core.benchmark import report
from dflash_core.benchmark.kind import BenchmarkKind, benchmark_request
from dflash_core.benchmark.request import BenchRequest
from dflash_core.choosing.report import choices_as_json
from dflash_core.choosing.serving import Serving
from dflash_core.choosing.verdict import ChoiceResults
from dflash_core.engines.registry import engine_named
from dflash_core.errors import InputError
from dflash_core.limits import MAX_DRAFTS
from dflash_core.pair.pair import ConfiguredPair
from dflash_core.runs.contender import open_contenders
from dflash_core.runs.contender_list import contender_list
from dflash_core.runs.request import Method
from dflash_core.target.target import Target

SWEPT_DRAFTS = (1, 3, 7)


def choice_request(target: Target, chosen: Sequence[ConfiguredPair | Method | str], **options: Any) -> BenchRequest:
    """`chosen` is what `contender_list` takes, and `options` are BenchRequest's fields.

    Unless draft lengths are given, all get a few usual ones, and each drafter's own.
    """
    if not chosen:
        raise InputError("There is nothing to compare. Name a drafter, the target's MTP head or n-gram lookup.")
    contenders = contender_list(target, chosen)
    request = benchmark_request(None, None, target=target.checkpoint.location, contenders=contenders, **options)
    if request.draft_lengths:
        return request
    own = {min(each.usual_drafts, MAX_DRAFTS) for each in open_contenders(request)}
    return request.model_copy(update={"draft_lengths": sorted({*SWEPT_DRAFTS, *own} - {0})})


class ChoiceKind(BenchmarkKind[ChoiceResults]):
    name = "choice"

    def check(self, request: BenchRequest) -> None:
        super().check(request)
        if request.price_per_hour and engine_named(request.engine).uses_traces:
            raise InputError("Replay measures no time, so it cannot give a cost. Choose an engine.", "--engine")

    def restart_warning(self, request: BenchRequest) -> str | None:
        engine = engine_named(request.engine)
        trial = 2 if engine.takes_schedule and len(request.concurrencies) > 1 else 0
        if request.starts + trial <= 2:
            return None
        return (
            f"{engine.label} will start at most {request.starts + trial} times, loading the target each time: once for "
            f"each contender and draft length{', twice to try a schedule,' if trial else ','} and once for the "
            "baseline that they share. A setting that cannot win is left out. If it is stopped, the same choice goes "
            "on from there."
        )

    def as_json(self, run_id: int, details: bool) -> dict[str, Any]:
        results = self.result(run_id)
        return (
            report.as_json(results, records=details)
            | {"choices": choices_as_json(results)}
            | Serving(results).as_json()
        )


CHOICE = ChoiceKind(ChoiceResults)
