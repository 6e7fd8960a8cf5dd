"""Capturing a workspace's steps as CUDA graphs, each checked against the eager step before anything relies on it."""

from collections.abc import Callable, Iterable
from functools import partial

import torch

from dflash_core.decode.fixed.workspace import TRIAL_TOKENS, Outcome, Work, Workspace

Run = Callable[[], Outcome]
Recorder = Callable[[Run], Run]
"""Turns a step into one that repeats its operations on the same tensors, and runs none of its Python."""
TRIAL_STEPS = 2
"""A number that was frozen by mistake is still right in the first."""
LOGITS_TOLERANCE = 0.02


def cuda_recorder() -> Recorder:
    """Its graphs share their working memory, since each one's outcome is used before another runs."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(run: Run) -> Run:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()  # Libraries set up their space for each stream at first use, which a capture does not allow.
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, stream, capture_error_mode="thread_local"):
                outcome = run()
        torch.cuda.synchronize()

        def replay() -> Outcome:
            graph.replay()
            return outcome

        return replay

    return record


@torch.inference_mode()
def capture(workspace: Workspace, works: Iterable[Work], record: Recorder) -> str | None:
    """Returns why they were not captured. Then none is, so that a baseline and a drafter are always treated alike."""
    try:
        for work in works:
            eager = partial(work.does, workspace, work)
            expected = _trial(workspace, work, eager)
            _begin(workspace, work)
            workspace.captured[work] = record(eager)
            if not all(map(_agree, _trial(workspace, work, workspace.captured[work]), expected)):
                cause = "a captured step gave another result than the eager one"
                break
        else:
            cause = None
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
    if cause:
        workspace.captured.clear()
    workspace.clear()
    return cause


def _begin(workspace: Workspace, work: Work) -> None:
    workspace.prefill(work.way, workspace.state.slots[1 : 1 + TRIAL_TOKENS], limit=workspace.capacity)


def _trial(workspace: Workspace, work: Work, run: Run) -> list[Outcome]:
    _begin(workspace, work)
    outcomes = (run() for _ in range(TRIAL_STEPS))
    return [Outcome(each.report.clone(), each.top_logits.to(torch.float32, copy=True)) for each in outcomes]


def _agree(found: Outcome, expected: Outcome) -> bool:
    gap = (found.top_logits - expected.top_logits).norm()
    return torch.equal(found.report, expected.report) and bool(gap <= LOGITS_TOLERANCE * expected.top_logits.norm())
