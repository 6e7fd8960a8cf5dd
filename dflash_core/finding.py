"""What a review reports."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from dflash_core.origins import Provenance

SILENT = "It loads and the text stays right, but fewer drafts are accepted."
NO_LOAD = "The drafter does not load."
ANOTHER_TARGET = "another target"
"""The gist of the finding that adapting answers."""


class Severity(StrEnum):
    ERROR = "error"
    """The config contradicts the weights or the target, or no engine loads it."""
    WARNING = "warning"
    """A likely fault."""
    NOTE = "note"
    """Merely unusual, or worth knowing."""


ERROR, WARNING, NOTE = Severity


@dataclass(frozen=True)
class Finding:
    severity: Severity
    field: str
    """A config key's last part, or a tensor's name."""
    message: str
    """The evidence."""
    consequence: str
    """What happens if it stays."""
    fix: Mapping[str, Any] | None = None
    """Values for `Config.with_values`."""
    engines: tuple[str, ...] = ()
    """The engines that it concerns. If a rule leaves this empty, the review fills in all that the rule knows."""
    refused_by: tuple[str, ...] = ()
    """The engines that do not run at all with this."""
    wrong_on: tuple[str, ...] = ()
    """The engines that run wrongly with this, so that it is an error for them alone."""
    gist: str = ""
    """A short name for the finding in a verdict, used where the field's name would mislead."""
    unknown_to: tuple[str, ...] = ()
    """The engines for which we cannot tell whether they run correctly with this, even if it is an error."""
    warning_for: tuple[str, ...] = ()
    """The engines for which this note is a warning. It is of no concern to those who use another."""
    mended_by_export: bool = False
    """It is a fault of the file and not of the config, so it stops no export, and no job that exports."""
    tensors: tuple[str, ...] = ()
    """The tensors that were not understood."""
    accounts_for_weights: bool = False
    """Set if every tensor is a known part with its right shape. Without such a finding, no verdict is "Loads"."""
    fix_origins: Mapping[str, Provenance] = dataclasses.field(default_factory=dict)
    """Where each value that the fix changes comes from."""
    likelier: Any = None
    """A value for the field that is worth a look, but is too unsure for a fix."""
    unseen_by: tuple[str, ...] = ()
    """The engines whose loader cannot see this, so that it stands whatever they answer."""

    @property
    def suggested(self) -> Any:
        return self.fix.get(self.field) if self.fix else self.likelier

    def as_json(self) -> dict[str, Any]:
        return {
            "severity": self.severity.value,
            "field": self.field,
            "message": self.message,
            "consequence": self.consequence,
            "suggested": self.suggested,
            "engines": list(self.engines),
        }


def errors(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is ERROR]


def worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))


def said(findings: list[Finding]) -> str:
    return " ".join(f"{finding.message} {finding.consequence}" for finding in findings)
