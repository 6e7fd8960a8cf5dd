"""What a checkup is asked, and what it will download and load."""

from typing import Any

from pydantic import Field

from dflash_core.calibration.settings_found import SEARCHED_FIELDS
from dflash_core.config.config import Config
from dflash_core.engines.asking.ask import reads
from dflash_core.engines.registry import SERVERS
from dflash_core.engines.server.engine import ServerEngine
from dflash_core.errors import InputError
from dflash_core.formatting import human_bytes, join_truncated
from dflash_core.hardware.cards import Card
from dflash_core.hardware.plan.prompts import prompt_lengths
from dflash_core.pair.generate import checked_config
from dflash_core.pair.pair import Pair
from dflash_core.prompts.given import default_prompts
from dflash_core.runs.options import given_options, validated
from dflash_core.runs.request import DEFAULT_NEW_TOKENS, JobRequest


class CheckupRequest(JobRequest, frozen=True):
    own_config: dict[str, Any] | None = None
    """The config that came with the drafter, as it stands."""
    cards: list[Card] = Field(default=[])
    """To plan for. Empty means this machine's GPUs."""
    export: str | None = None
    """Where the drafter goes with its config. Unset, into the data folder, if a server cannot load it as it is."""
    has_built_in_prompts: bool = False

    @property
    def job_fields(self) -> dict[str, Any]:
        """For the requests of the jobs that it starts."""
        return {name: getattr(self, name) for name in JobRequest.model_fields.keys() - {"target", "contenders"}}


def checkup_request(pair: Pair, config: Config, **options: Any) -> CheckupRequest:
    """`options` are CheckupRequest's fields; None takes the default."""
    values, built_in = given_options(options), default_prompts(pair)
    if values.setdefault("prompts", built_in) == built_in:
        room = (pair.target.max_position_embeddings or 2**30) - values.get("max_new_tokens", DEFAULT_NEW_TOKENS)
        lengths = zip(built_in, prompt_lengths(pair.target.checkpoint, built_in), strict=True)
        values |= {"prompts": [each for each, length in lengths if length <= room] or built_in}
        values["has_built_in_prompts"] = True
    return validated(
        CheckupRequest,
        target=pair.target.checkpoint.location,
        contenders=[{"drafter": pair.drafter.checkpoint.location, "config": checked_config(pair, config).document}],
        own_config=pair.drafter.config and pair.drafter.config.content,
        **values,
    )


def fields_to_calibrate(config: Config) -> list[str]:
    """The guesses that a calibration can settle. After one, none are left: it has said what it can."""
    if any(source.origin.is_from_calibration for source in config.origins.values()):
        return []
    return [name for name in config.guessed if name in SEARCHED_FIELDS and name != "block_size"]


def installed_servers(pair: Pair) -> list[ServerEngine]:
    """Those that can be asked about this drafter."""

    def is_installed(server: ServerEngine) -> bool:
        try:
            return bool(server.program())
        except InputError:
            return False

    return [server for server in SERVERS if reads(server, pair) and is_installed(server)]


def notice(pair: Pair, config: Config) -> str:
    """What it will download and load, to be said before it starts."""
    models = {"drafter": pair.drafter.checkpoint, "target": pair.target.checkpoint}
    sized = {role: f"the {role} ({human_bytes(each.size_bytes)})" for role, each in models.items()}
    present = [role for role, each in models.items() if not each.why_unrunnable]
    if len(present) < len(models):
        present = [role for role in present if role == "drafter"]
    from_hub = " and ".join(sized[role] for role in present if models[role].files.local_folder is None)
    parts = [f"It downloads {from_hub}, unless the Hub's cache has that." if from_hub else "It downloads nothing."]
    if len(present) == len(models):
        work = "calibrate and replay" if fields_to_calibrate(config) else "replay"
        parts.append(f"To {work}, it loads {' and '.join(sized.values())} if they fit, and reuses what was measured.")
    else:
        parts.append("It loads no model, since not both have weights here.")
    if servers := [server.label for server in installed_servers(pair)]:
        parts.append(f"It asks {join_truncated(servers)}, without weights.")
    if "drafter" in present:
        parts.append("If a server cannot load the drafter as it is, it exports a copy.")
    return " ".join(parts)
