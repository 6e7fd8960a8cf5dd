"""The commands that serve a training run's best checkpoint. They name a path, so its content is checked each time."""

import json
import shlex
from pathlib import Path

from dflash_core.checkpoint.digest import known_checkpoint_digest, present_digest
from dflash_core.config.config import Config
from dflash_core.engines.serving import commands_for_a_graft, commands_for_any_card, setting_for
from dflash_core.errors import InputError, LensError
from dflash_core.export.layouts import Format
from dflash_core.export.servable import servable_name
from dflash_core.families.kind import Kind
from dflash_core.families.mtp.head import Head
from dflash_core.families.mtp.rules import graft_command
from dflash_core.pair.content import Opener, Presence, presence
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair, open_model, pair_of
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.runs.contender import Contender
from dflash_core.store import runs
from dflash_core.training.curve import Scored
from dflash_core.training.keeping import kept_digest, served_format
from dflash_core.training.records import score_key
from dflash_core.training.results import Serving, TrainingRun


def serving_of(stored: TrainingRun, opened: Opener = open_model) -> Serving:
    curve, request = stored.curve, stored.request
    best, peak = curve.best, curve.lost_peak
    if peak and not (best and peak in curve.tied):
        left = "what is left is clearly worse" if best else "no other is left"
        return Serving([], f"The highest, {peak.row.title}, was deleted or overwritten, and {left}.")
    if best is None:
        return Serving([], "No checkpoint has been scored.")
    try:
        digest = stored.facts.target_sha256
        if digest and presence(request.target or "", digest, opened) in (Presence.REWRITTEN, Presence.GONE):
            raise InputError(f"The target, {request.target}, is no longer the one that it was scored on.")
        if request.keep_best and kept_digest(request) == best.row.digest:
            return Serving(_for_the_copy(stored, opened))
        return Serving(_for_the_checkpoint(best, stored, opened))
    except LensError as error:
        return Serving([], str(error))


def _for_the_copy(stored: TrainingRun, opened: Opener) -> list[str]:
    pair = pair_of(opened(folder := stored.request.keep_best or ""), opened(stored.request.target or ""))
    checkpoint = pair.drafter.checkpoint
    if pair.drafter.kind is Kind.MTP:
        return _for_a_head(pair, stored)
    served = str(Path(folder, checkpoint.weight_files[0])) if checkpoint.is_gguf else folder
    return _serving_commands(pair, generate_config(pair), served)


def _for_the_checkpoint(best: Scored, stored: TrainingRun, opened: Opener) -> list[str]:
    """The serving commands, after an export command if one is needed."""
    row, target, given = best.row, stored.request.target or "", stored.request.config
    # While the job runs, it hashes whatever changes. A page that polls must not do that too.
    digest_of = known_checkpoint_digest if stored.run.is_active else present_digest
    if (found := presence(row.location, row.digest or "", opened, digest_of)) is not Presence.SAME:
        raise InputError(f"The best, {row.title}, was at {row.location}, which {found}.")
    drafter, run_config = opened(row.location), runs.run_folder(stored.run.id) / "config.json"
    pair = pair_of(drafter, opened(target))
    if pair.drafter.kind is Kind.MTP:
        return _for_a_head(pair, stored)
    options = ["--format", "gguf"] if served_format(pair) is Format.GGUF else []
    if borrows := bool(given or (not pair.drafter.config and run_config.exists())):
        pair = pair_of(
            drafter, opened(target), config=JsonFile("config.json", given or json.loads(run_config.read_bytes()))
        )
        options += ["--config", str(run_config)]
    config = generate_config(pair)
    if score_key(row.digest, config.spec, stored.facts.drafts) != best.score.key:
        raise InputError(f"The config of {row.title}, at {row.location}, is no longer the one that it was scored with.")
    if not borrows and (served := servable_name(pair, config, served_format(pair))):
        return _serving_commands(pair, config, served)
    served = "served.gguf" if served_format(pair) is Format.GGUF else "served"
    exporting = ["dflash-lens", "export", row.location, "--target", target, *options, "-o", served]
    return [shlex.join(exporting), *_serving_commands(pair, config, served)]


def _for_a_head(pair: Pair, stored: TrainingRun) -> list[str]:
    setting = setting_for(Contender.of(pair, None), drafts=stored.facts.drafts)
    grafting = graft_command(Head(pair.drafter.checkpoint, pair.target), "served")
    return list(map(shlex.join, [grafting, *commands_for_a_graft(pair.target, setting, "served", None)]))


def _serving_commands(pair: Pair, config: Config, served: str) -> list[str]:
    commands = commands_for_any_card(
        pair.target, setting_for(Contender.of(pair, config)), served, served_format(pair), None
    )
    return list(map(shlex.join, commands))
