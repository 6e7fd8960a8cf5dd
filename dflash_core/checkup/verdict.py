"""A checkup's outcome, and its one sentence."""

from enum import StrEnum

from dflash_core.calibration.verdict import USEFUL_LENGTH
from dflash_core.calibration.verdict import Outcome as CalibrationOutcome
from dflash_core.checkup.facts import CheckupFacts
from dflash_core.checkup.request import fields_to_calibrate
from dflash_core.config.config import config_of_document
from dflash_core.finding import errors
from dflash_core.formatting import join_truncated, plural
from dflash_core.stats.ranking import Standing


class Outcome(StrEnum):
    READY = "ready"
    """Its config is measured or stated, nothing contradicts it, and it drafts usefully."""
    WEAK = "weak"
    INCONCLUSIVE = "inconclusive"
    UNKNOWN = "unknown"
    """What would show it could not run here."""
    FAULTY = "faulty"


def outcome_of(facts: CheckupFacts) -> Outcome:
    if facts.is_refused_by_all:
        return Outcome.FAULTY
    if fields_to_calibrate(config_of_document(facts.config)):
        if facts.calibration is None:
            return Outcome.UNKNOWN
        if facts.calibration.outcome is CalibrationOutcome.USELESS:
            return Outcome.WEAK
        if not facts.calibration.is_trusted:
            return Outcome.INCONCLUSIVE
    if not facts.replayed:
        return Outcome.UNKNOWN
    return Outcome.READY if facts.replayed[0].acceptance_length.value >= USEFUL_LENGTH else Outcome.WEAK


def sentence(facts: CheckupFacts) -> str:
    is_partly_refused = facts.refused_by and outcome_of(facts) in (Outcome.READY, Outcome.UNKNOWN)
    return _finding(facts) + (f", and {' and '.join(facts.refused_by)} would not run it." if is_partly_refused else ".")


def _finding(facts: CheckupFacts) -> str:
    outcome, guessed = outcome_of(facts), fields_to_calibrate(config_of_document(facts.config))
    names, replayed = join_truncated(guessed, 3), _replayed(facts)
    if outcome is Outcome.FAULTY:
        fields = join_truncated(list(dict.fromkeys(each.field for each in errors(facts.findings))), 3)
        return f"Faulty: no server would run it rightly ({fields or 'its format'}), so mend that first"
    if outcome is Outcome.UNKNOWN and guessed:
        return f"Unknown: nothing contradicts the config, but it rests on guesses ({names}) that were not measured"
    if outcome is Outcome.UNKNOWN:
        return "Unknown: nothing contradicts the config, but how well it drafts was not measured"
    if outcome is Outcome.INCONCLUSIVE:
        return f"Inconclusive: these prompts did not settle the guesses ({names}), so give more or longer ones"
    if outcome is Outcome.WEAK:
        advice = "try prompts like those that it was trained on, or adapt it"
        return f"Weak: {replayed or 'under no setting does it draft usefully on these prompts'}, so {advice}"
    is_measured = any(each.origin.is_from_calibration for each in config_of_document(facts.config).origins.values())
    return f"Ready: under its {'calibrated' if is_measured else 'stated'} config, {replayed}; speed was not measured"


def _replayed(facts: CheckupFacts) -> str | None:
    if not facts.replayed:
        return None
    own, *others = facts.replayed
    found = f"its acceptance length by replay is {own.acceptance_length.text()} at {plural(own.drafts, 'draft')}"
    against = " and ".join(f"{each.acceptance_length.value:.2f} for {each.name}" for each in others)
    joint = "which is not the best, against" if own.standing is Standing.BEATEN else "against"
    return f"{found}, {joint} {against}" if against else found
