"""`check`."""

import shlex
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

from typer import Exit, Option

from dflash_core.families.engines import LOADERS
from dflash_core.families.mtp.rules import review_inside
from dflash_core.finding import errors
from dflash_core.formatting import format_value
from dflash_core.origins import Origin
from dflash_core.review.answer import Answer
from dflash_core.review.verdict import Verdict, verdicts
from dflash_core.review.with_answers import Review, review_with_answers
from dflash_core.settings import use_settings
from dflash_lens.app.cli.options import (
    ConfigFlags,
    DrafterIfAny,
    Json,
    OwnMethod,
    Target,
    TrustRemoteCode,
    finding_line,
    require_method_of,
    target_alone,
)
from dflash_lens.app.cli.output import say, show, show_json

EngineName = StrEnum("EngineName", list(LOADERS))  # type: ignore[misc]


def check(
    target: Target,
    given: ConfigFlags,
    drafter: DrafterIfAny = None,
    method: OwnMethod = None,
    engine: Annotated[EngineName | None, Option(help="Judge for one engine; dflash is the authors' package.")] = None,
    ask_engine: Annotated[
        bool, Option("--ask-engine", help="Ask each installed engine's own loader too. No weight is read.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Fail on a warning, a guessed or tied hidden field, or an unknown verdict too.")
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Review a config or an MTP head against the weights and the target.

    It exits with 1 on an error finding.
    """
    if trust_remote_code:
        use_settings(trust_remote_code=True)
    pair, answers = given.pair(drafter, target) if drafter else None, dict[str, Answer]()
    if ask_engine and not (pair and pair.drafter.kind.has_config):
        say("note: No engine can be asked about what a target holds, or an MTP head. A benchmark is the test.")
    if pair is None:
        findings = review_inside(target_alone(target, method, given), str(method).lower())
        review = Review(findings, verdicts(findings), answers)
    else:
        require_method_of(pair, method)
        config = given.config(pair) if given.edits else None
        if ask_engine and pair.drafter.kind.has_config:
            from dflash_core.engines.registry import ask_servers  # Without the flag, `check` needs no engine.

            answers = ask_servers(pair, config, engine and [engine], lambda stage, _: say(stage))
        review = review_with_answers(pair, config, answers)
    review = review.for_engine(engine)
    judged, findings, faults = review.verdicts, review.findings, review.strict_faults if strict else []
    if as_json:
        summaries = {verdict.engine: verdict.summary for verdict in judged}
        states = {verdict.engine: _as_json(verdict, answers.get(verdict.engine)) for verdict in judged}
        found = {"findings": [finding.as_json() for finding in findings], "verdicts": summaries, "engines": states}
        show_json(found | {"guessed": review.fields_with(Origin.GUESS), "tied": review.fields_with(Origin.TIED)})
    else:
        for finding in findings:
            show(f"{finding_line(finding)}\n    {finding.consequence}")
            if finding.fix:
                show(
                    "    fix: "
                    + shlex.join(p for k, v in finding.fix.items() for p in ("--set", f"{k}={format_value(v, 9999)}"))
                )
        for verdict in judged:
            show(f"{verdict.label}: {verdict.summary} [{verdict.source}]")
            if verdict.dissent:
                show(f"    {verdict.dissent}")
    if faults:
        say(f"The strict check fails on {'; '.join(faults)}.")
    if not (engine or strict):
        (say if as_json else show)(
            "The exit status is not any one engine's: it is 0 without an error finding, even if an engine does not run "
            "this. Judge for yours with --engine."
        )
    raise Exit(1 if errors(findings) or faults else 0)


def _as_json(verdict: Verdict, answer: Answer | None) -> dict[str, Any]:
    rules = verdict.by_rules
    return {
        "state": verdict.state,
        "not_understood": verdict.not_understood,
        "answered_by": verdict.answered_by,
        "version": verdict.version,
        **({"rules": {"state": rules.state, "summary": rules.summary, "version": rules.version}} if rules else {}),
        **({"answer": asdict(answer)} if answer else {}),
    }
