"""A run's report as the README of an export."""

import json

from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkpoint.files import no_progress
from dflash_core.config.config import Config, config_of_document
from dflash_core.errors import InputError
from dflash_core.pair.export_mark import CONFIG
from dflash_core.pair.pair import Pair
from dflash_core.sharing.formats import as_model_card
from dflash_core.sharing.report import Report
from dflash_core.store.run_record import Run


def model_card(run: Run, report: Report, pair: Pair, config: Config) -> str:
    """Raises InputError unless the run was of these very weights, under these settings."""
    measured = run.facts.weights.get(run.drafter or "") or run.facts.drafter_sha256
    if checkpoint_digest(pair.drafter.checkpoint, no_progress) != measured:
        raise InputError(f"{run.title} did not measure these weights, so its report cannot describe them.", "--readme")
    shown = next((each.code for each in report.sections if each.title == CONFIG), None)
    if shown and config_of_document(json.loads(shown)).spec != config.spec:
        raise InputError(f"{run.title} had another config. Export with that one, which its report shows.", "--config")
    return as_model_card(report)
