"""The checkup's end: the memory plan, the engine to serve with, and its command."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from dflash_core.calibration.settings_found import SEARCHED_FIELDS
from dflash_core.checkpoint.digest import known_checkpoint_digest
from dflash_core.checkpoint.sources.hub_id import public_name
from dflash_core.checkup.facts import Planned
from dflash_core.checkup.request import CheckupRequest, installed_servers
from dflash_core.config.config import Config, config_of_file
from dflash_core.engines.llamacpp import CONVERTED_TARGET
from dflash_core.engines.server.engine import UNNAMED_TARGET, ServerEngine
from dflash_core.engines.serving import EXPORTED, plan_engines, servers_reading, setting_for
from dflash_core.errors import InputError, LensError
from dflash_core.export.layouts import Format
from dflash_core.export.servable import servable_name
from dflash_core.formatting import plural
from dflash_core.hardware.cards import USUAL_CARD, Card, cards_of, named_card
from dflash_core.hardware.gpus import chosen_gpus
from dflash_core.hardware.plan.planner import ARITHMETIC, Plan
from dflash_core.pair.export_mark import read_mark
from dflash_core.pair.pair import Pair, open_model, pair_of
from dflash_core.runs.contender import Contender
from dflash_core.sharing.privacy import without_own_names
from dflash_core.store.home import EXPORTS, data_folder


@dataclass(frozen=True)
class Serving:
    request: CheckupRequest
    pair: Pair
    config: Config

    @property
    def layout(self) -> Format:
        return Format.GGUF if self.pair.target.checkpoint.is_gguf else Format.DFLASH

    @cached_property
    def known_cards(self) -> list[Card]:
        return self.request.cards or cards_of(chosen_gpus(self.request.gpus), as_if_idle=True)

    @cached_property
    def plans(self) -> list[Plan]:
        """For each server that reads the target, the installed ones first. Of this machine's cards, the fewest."""
        contender, cards = Contender.of(self.pair, self.config), self.known_cards or [named_card(USUAL_CARD)]
        setting, installed = setting_for(contender, dtype=self.request.dtype), installed_servers(self.pair)
        counts = [len(cards)] if self.request.cards else range(1, len(cards) + 1)
        tried = [plan for count in counts for plan in plan_engines(contender, setting, cards[:count])]
        servers = sorted(servers_reading(self.layout), key=lambda server: server not in installed)
        by_server = [[plan for plan in tried if plan.engine is server] for server in servers]
        return [next((plan for plan in own if plan.fits is not False), own[-1]) for own in by_server]

    @property
    def planned(self) -> list[Planned]:
        return [Planned(engine=each.engine.label, fits=each.fits, verdict=each.verdict) for each in self.plans]

    @property
    def basis(self) -> str:
        no_card = "" if self.known_cards else f" No GPU was found or named, so one {USUAL_CARD} stands in."
        return f"One request of {plural(self.plans[0].setting.context_length, 'token')}.{no_card} {ARITHMETIC}"

    def refusals(self) -> dict[str, str]:
        """By the label of each server that reads the target and would not run the drafter, the reason."""
        found = {}
        for server in servers_reading(self.layout):
            try:
                server.require_drafter(self.pair, self.config)
            except LensError as error:
                found[server.label] = str(error)
        return found

    def chosen(self) -> tuple[ServerEngine, Plan]:
        """The first server that takes the drafter and fits. Raises InputError with the reasons if there is none."""
        reasons = {each.engine.label: each.verdict for each in self.plans if each.fits is False} | self.refusals()
        for plan in self.plans:
            if plan.engine.label not in reasons and isinstance(plan.engine, ServerEngine):
                return plan.engine, plan
        raise InputError(" ".join(f"{label}: {reason}" for label, reason in reasons.items()))

    def command(self, drafter: str) -> list[str]:
        server, plan = self.chosen()
        if self.known_cards:
            return plan.command(drafter)
        setting = plan.setting.model_copy(update={"memory_share": server.share_on_any_card})
        return server.command(plan.target, drafter, setting)

    def shared_command(self, drafter: str) -> list[str]:
        """With a placeholder for each path."""
        target, words = self.pair.target.checkpoint, self.command(public_name(drafter) or EXPORTED)
        folder, placeholder = target.files.local_folder, CONVERTED_TARGET if target.is_gguf else UNNAMED_TARGET
        return [placeholder if folder and word.startswith(str(folder)) else without_own_names(word) for word in words]

    @property
    def as_it_is(self) -> str | None:
        """What a server can be pointed at without an export, if the drafter's own file says what was checked."""
        pair = pair_of(open_model(self.pair.drafter.checkpoint.location), self.pair.target.checkpoint)
        if pair.drafter.config is None:
            return None
        own = config_of_file(pair.drafter.config)
        checked = [*SEARCHED_FIELDS, *(name for name, each in self.config.origins.items() if each.origin == "edited")]
        is_same = all(own[name] == self.config[name] for name in checked)
        return servable_name(pair, self.config, self.layout) if is_same else None

    def export_folder(self) -> Path:
        """One in the data folder is named by its content. If the user has changed that, it is left alone."""
        if self.request.export:
            return Path(self.request.export)
        content = f"{known_checkpoint_digest(self.pair.drafter.checkpoint)} {self.layout} {self.config.text}"
        name = f"checkup-{hashlib.sha256(content.encode()).hexdigest()[:12]}"
        folders = (data_folder(EXPORTS) / (f"{name}-{number}" if number else name) for number in count())
        return next(folder for folder in folders if not folder.exists() or self.is_exported_to(folder))

    def is_exported_to(self, folder: Path) -> bool:
        mark, wanted = read_mark(folder), (known_checkpoint_digest(self.pair.drafter.checkpoint), self.config.document)
        return bool(mark and (mark.drafter_sha256, mark.config) == wanted and mark.describes(folder))
