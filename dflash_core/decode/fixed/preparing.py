"""A job's workspace, with its steps captured where the device can replay them."""

from collections.abc import Sequence

from dflash_core.decode.fixed import graphs
from dflash_core.decode.fixed.workspace import Workspace
from dflash_core.decode.speculation import Speculation
from dflash_core.decode.target import TargetModel
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import Sampling
from dflash_core.store.facts import RunFacts

EAGER, CAPTURED = "fixed shape", "fixed shape, as CUDA graphs"


def recorder_for(target: TargetModel) -> graphs.Recorder | None:
    return graphs.cuda_recorder() if target.device.type == "cuda" else None


def prepared_workspace(
    target: TargetModel,
    prompt_lengths: Sequence[int],
    limit: int,
    sampling: Sampling,
    speculations: Sequence[Speculation | None],
    reporter: Reporter,
) -> Workspace | None:
    """None for a target that keeps transformers' pass. The run's facts say which step it gets."""
    if cause := target.why_not_fused:
        reporter.add_facts(RunFacts(decoding_step=f"transformers' pass, since {cause}"))
        return None
    workspace = Workspace(target, max(prompt_lengths), limit, sampling, speculations)
    if record := recorder_for(target):
        reporter.stage("Capturing the steps")
        works = dict.fromkeys(
            work
            for way in range(len(speculations))
            for length in sorted(set(prompt_lengths), reverse=True)
            for work in workspace.every_work(way, length, length + limit)
        )
        if cause := graphs.capture(workspace, works, record):
            reporter.note(
                f"The steps could not be captured as CUDA graphs: {cause}. They run eagerly, the baseline's too, so "
                "the host may set the pace, and a server's speed-up may differ."
            )
    reporter.add_facts(RunFacts(decoding_step=CAPTURED if workspace.captured else EAGER))
    return workspace
