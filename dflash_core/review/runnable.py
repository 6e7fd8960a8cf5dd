"""Whether a job may start on a pair, decided from headers before any weight is loaded."""

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError, LensError
from dflash_core.finding import Finding, errors
from dflash_core.formatting import join_truncated
from dflash_core.pair.pair import Pair


class FaultyConfigError(LensError):
    """The review found an error, so a run would fail or mislead."""


def require_no_errors(findings: list[Finding], pair: Pair) -> None:
    """Faults that DFlash Lens mends itself when it reads or exports a drafter do not stop a job."""
    proof = pair.drafter.proof
    mended = {"config.json", *(w.name for plain, w in proof.weights.items() if w.name != plain)} if proof else set()
    if found := [
        finding for finding in errors(findings) if finding.field not in mended and not finding.mended_by_export
    ]:
        raise FaultyConfigError("The config has errors. " + " ".join(f"{f.field}: {f.message}" for f in found[:5]))


def require_weights(*checkpoints: Checkpoint) -> None:
    for checkpoint in checkpoints:
        if checkpoint.why_unrunnable:
            raise InputError(checkpoint.why_unrunnable)


def require_modelled(pair: Pair, config: Config) -> None:
    """The built-in drafter never runs while ignoring a weight or a setting: its figure would mislead."""
    drafter = pair.drafter
    if drafter.checkpoint.is_gguf:
        from dflash_core.checkpoint.values import require_readable  # Loads numpy.

        require_readable(drafter.checkpoint, "The built-in engine")
    ignored: list[str] = []
    if drafter.proof:
        ignored += drafter.proof.unknown
        packed = (w for w in drafter.checkpoint.weights if w.quantisation and not drafter.checkpoint.is_gguf)
        ignored += sorted({f"{weight.quantisation} weights" for weight in packed})
    ignored += config.family.not_implemented(drafter, config.stated)
    ignored += config.family.design(drafter, config.stated).unmodelled
    if ignored:
        raise InputError(
            f"The built-in engine does not model all of this {drafter.kind.label}, and would ignore "
            f"{join_truncated(ignored)}. Benchmark it on vLLM or SGLang."
        )
