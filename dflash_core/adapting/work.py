"""An adaptation in its worker."""

import shlex
from pathlib import Path

from dflash_core.adapting.request import AdaptRequest
from dflash_core.adapting.verdict import MAY_REFLECT, AdaptFacts, Outcome
from dflash_core.engines.registry import REPLAY
from dflash_core.engines.serving import commands_for_any_card, setting_for
from dflash_core.export.export import destination_for, write_export
from dflash_core.jobs.kind import Work
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.jobs.tracing import tracing_demand, with_trace_source
from dflash_core.pair.generate import generate_config
from dflash_core.pair.pair import Pair
from dflash_core.runs.contender import Contender, open_contenders, open_first_drafter
from dflash_core.runs.request import ANSWERS_FROM_FILE_NOTE
from dflash_core.training.keeping import served_format


def run(request: AdaptRequest, reporter: StoreReporter) -> None:
    from dflash_core.adapting.adapt import Adapter  # Both load torch, once the worker has its devices.
    from dflash_core.adapting.hand_over import hand_over

    pair, config = open_first_drafter(request)
    if request.answers_from_file:
        reporter.note(ANSWERS_FROM_FILE_NOTE)
    with REPLAY.suggesting_alternatives():
        if request.hand_over:
            reporter.add_facts(AdaptFacts(commands=hand_over(request, pair, config, reporter)))
            return
        adapter = Adapter(request, pair, config, reporter)
    found = adapter.run()
    reporter.add_facts(AdaptFacts(adaptation=found))
    if found.step and (found.outcome is Outcome.BETTER or request.export_anyway):
        _export(request, pair, adapter.adapted, reporter)


def _export(request: AdaptRequest, parent: Pair, adapted: Pair, reporter: StoreReporter) -> None:
    config, layout = generate_config(adapted), served_format(adapted)
    destination = destination_for(parent, Path(request.output), request.overwrite)  # Never the parent's own folder.
    exported = write_export(adapted, config, destination, layout, reporter.stage)
    served, setting = str(exported.served), setting_for(Contender.of(adapted, config))
    commands = list(map(shlex.join, commands_for_any_card(adapted.target, setting, served, layout, None)))
    reporter.add_facts(AdaptFacts(export_summary=f"{exported.summary} {MAY_REFLECT}", served=served, commands=commands))


WORK = Work(
    AdaptRequest, run, lambda request: tracing_demand(request, open_contenders(request)), settle=with_trace_source
)
