"""What a server engine must say about itself: its command line, its protocol and its memory."""

import shutil
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.config.config import Config
from dflash_core.engines.asking.ask import known_answer
from dflash_core.engines.asking.probe import Probe
from dflash_core.engines.engine import Engine
from dflash_core.engines.server.acceptance import Counters
from dflash_core.engines.server.keys import Launch
from dflash_core.errors import InputError
from dflash_core.export.layouts import Format, require_expressible
from dflash_core.families.engines import LOADERS, Loader
from dflash_core.families.mtp.rules import review_head
from dflash_core.finding import errors, said
from dflash_core.hardware.cards import Card, orders_of_preference
from dflash_core.hardware.plan.setting import Allocation, Models, Setting
from dflash_core.pair.pair import Pair
from dflash_core.review.runnable import require_no_errors
from dflash_core.review.verdict import for_engine
from dflash_core.review.with_answers import review_with_answers
from dflash_core.runs.contender import Contender
from dflash_core.runs.records import Acceptance
from dflash_core.runs.request import LLAMACPP_CACHE_TYPES, ServerOptions
from dflash_core.settings import current_settings, server_settings, variable
from dflash_core.target.target import Target

UNNAMED_TARGET = "TARGET"
"""The placeholder in a command for a target that a server cannot be pointed at as it is."""
Schedule = list[tuple[int, int, int]]
"""Each entry is the fewest and the most requests at once, and the drafts a step for those."""


class ServerEngine(Engine):
    """A separate program that speaks OpenAI's chat API. DFlash Lens launches it, or attaches to a running one."""

    is_server = True

    probe: Probe
    """How its loader is asked about a drafter."""
    printed_program: tuple[str, ...]
    """How the commands that we print start it."""
    install_advice: str
    option_flags: Mapping[str, str] = {}
    """Its flag for `dtype` and for each field of ServerOptions that it has."""
    hybrid_flags: tuple[str, ...] = ()
    """Printed for a hybrid, where prefix caching would keep more recurrent states than the plan counts."""
    benchmark_flags: tuple[str, ...]
    """Added when we launch it. They switch prefix caching off, and its counters on."""
    remote_code_flags: tuple[str, ...] = ()
    optional_flags: Mapping[str, tuple[str, ...]] = {}
    """Added when we launch it. If it does not start, and its error has a key of this, it starts without those flags."""
    optional_speculation_flags: Mapping[str, tuple[str, ...]] = {}
    """The same, for a server that speculates."""
    key_variable: str
    """The environment variable that it takes its API key from."""
    keyed_path = "/v1/models"
    """A path that it answers only with its key."""
    environment: Mapping[str, str] = {}
    """Keeps a launched server on loopback, with its usage reports off."""
    share_on_any_card: float | None = None
    """The memory share in a command that is printed for no particular card. None leaves it to the server."""
    export_formats: tuple[Format, ...] = (Format.DFLASH,)
    """The exports that it loads. It is launched with the first."""
    default_drafts: int | None = None
    """How many it drafts unless it is told, if that does not follow the drafter's block."""
    caps_drafts_at_block = False
    learning_methods: tuple[str, ...] = ()
    """Those that draft from every answer that the server has given, until `forgetting_path` is called."""
    forgetting_path = ""
    lookup_note: str | None = None
    """How its n-gram lookup differs from the other engines'."""
    template_path: str | None = None
    """Where it shows its chat template."""
    confidence_flag: str | None = None
    """Sets the minimum confidence at which a DSpark drafter goes on."""
    omits_counts_without_drafts = False
    """It gives acceptance with every request, except with one that had no draft at all."""
    limits_context_to_drafter = False
    """It refuses a context beyond the drafter's max_position_embeddings."""
    keeps_connections = True
    """False if it closes a connection just after a streamed answer, when the next request may already be on it."""
    version_path: str
    version_key = "version"
    generated_counter: str
    """The Prometheus counter of all generated tokens."""
    running_gauge: str
    """The Prometheus gauge of the requests that it is answering."""
    counters_note = ""
    """What its counters do not show."""

    @property
    def loader(self) -> Loader:
        return LOADERS[self.name]

    @abstractmethod
    def installed_program(self) -> list[str]:
        """The command of an installation in a usual place. Empty if there is none."""

    @abstractmethod
    def target_arguments(self, target: str) -> list[str]: ...

    @abstractmethod
    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]: ...

    def scheduled_flags(self, method: str, drafter_folder: str | None, schedule: Schedule) -> list[str]:
        """In place of `speculation_flags`, for an engine that `takes_schedule`."""
        raise NotImplementedError

    @abstractmethod
    def request_fields(self, top_k: int) -> dict[str, Any]:
        """What a chat request needs beyond OpenAI's own fields."""

    def running_method(self, info: Mapping[str, Any]) -> str | None:
        """From the answer at `version_path`, if that shows it."""
        return None

    def tool_fields(self, tools: list[dict[str, Any]]) -> dict[str, Any]:
        """What makes it put these tools into the prompt."""
        return {"tools": tools}

    @abstractmethod
    def acceptance(self, event: dict[str, Any]) -> Acceptance | None:
        """One request's counts, if this streamed event carries them."""

    @abstractmethod
    def counted(self, counters: Counters) -> Acceptance:
        """Acceptance from the growth of its Prometheus counters."""

    @abstractmethod
    def allocate_on(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        """Its memory on exactly these cards, with prefix caching off."""

    def allocate(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        count = setting.tensor_parallel_size
        tried = [self.allocate_on(models, setting, order[:count]) for order in orders_of_preference(cards)]
        return next((allocation for allocation in tried if allocation.fits), tried[-1])

    def obstacle(self, target: Target, setting: Setting, cards: list[Card]) -> str | None:
        return (
            self.why_not_target(target.checkpoint)
            or self.why_not_options(setting)
            or self.too_few_cards(setting, cards)
        )

    def too_few_cards(self, setting: Setting, cards: list[Card]) -> str | None:
        wanted, count = setting.tensor_parallel_size, len(cards)
        return f"A tensor-parallel size of {wanted} needs as many GPUs, but has {count}." if wanted > count else None

    def why_not_target(self, target: Checkpoint) -> str | None:
        if target.format == self.loader.weight_format:
            return None
        return (
            f"{self.label} is given {self.loader.weight_format} targets only, and {target.name} is a {target.format}."
        )

    def why_not_options(self, options: ServerOptions) -> str | None:
        if options.kv_cache_dtype in LLAMACPP_CACHE_TYPES:
            return f"{self.label} has no {options.kv_cache_dtype} cache. Its quantised one is fp8."
        return None

    def require_drafter(self, pair: Pair, config: Config) -> None:
        answer = known_answer(self, pair, config)
        findings = for_engine(
            review_with_answers(pair, config, {self.name: answer} if answer else {}).findings, self.name
        )
        require_expressible(pair, config, self.export_formats[0])
        require_no_errors(findings, pair)

    def why_not(self, contender: Contender) -> str | None:
        """A launch mends what an export would."""
        if (head := contender.head) is None:
            return None
        if head.checkpoint.served_format != self.loader.weight_format and not head.is_in_target:
            return f"{self.label} needs the head of {head.checkpoint.name} as {self.loader.weight_format}."
        return (
            said([each for each in errors(for_engine(review_head(head), self.name)) if not each.mended_by_export])
            or None
        )

    def require_target(self, target: Checkpoint) -> None:
        """A server judges a target in its own format itself, so it only has to be installed."""
        if cause := self.why_not_target(target):
            raise InputError(cause)
        self.program()

    def program(self) -> list[str]:
        """The operator's command, or else an installed one."""
        command = server_settings(self.name).command or self.installed_program()
        if not command or not shutil.which(command[0]):
            found = f"{command[0]} is not a program" if command else "none was found"
            raise InputError(
                f"{self.label} is not installed. {self.install_advice} Then set {variable(f'{self.name}_command')} "
                f"to its command ({found}), or attach to a running one by URL."
            )
        return command

    def command(
        self, target: Target, drafter_folder: str | None, setting: Setting, port: int | None = None
    ) -> list[str]:
        speculation = self.speculation_flags(setting.method, drafter_folder, setting.drafts)
        return [*self.plain_command(target, setting, port), *speculation]

    def plain_command(self, target: Target, setting: Setting, port: int | None = None) -> list[str]:
        """It always has a context length and a request limit: with their defaults, a 27B hybrid does not fit 80 GB."""
        flags = ["--host", "127.0.0.1", *(["--port", str(port)] if port else [])]
        limited = setting.model_copy(update={"max_sequences": setting.request_limit})
        flags += self.option_arguments(limited, setting.dtype)
        flags += self.hybrid_flags if target.recurrent_layers else ()
        return [*self.printed_program, *self.printed_target(target.checkpoint), *flags]

    def printed_target(self, target: Checkpoint) -> list[str]:
        """How a printed command names a target: by its folder, or its Hub id and revision."""
        folder, hub_id = target.files.local_folder, parse_hub_id(target.location)
        if target.format != self.loader.weight_format or not (folder or hub_id):
            return self.target_arguments(UNNAMED_TARGET)
        if hub_id and not folder:
            return self.target_arguments(hub_id.repo) + (["--revision", hub_id.revision] if hub_id.revision else [])
        return self.target_arguments(str(folder))

    def path_in(self, folder: Path, checkpoint: Checkpoint) -> str:
        """What it is pointed at, for a checkpoint whose files are in `folder`."""
        return str(folder)

    def launch_command(self, options: ServerOptions, dtype: str, target_folder: str) -> list[str]:
        """The command that a benchmark starts it with, before the speculation flags are added."""
        return [
            *self.program(),
            *self.target_arguments(target_folder),
            *self.option_arguments(options, dtype),
            *self.benchmark_flags,
            *(self.remote_code_flags if current_settings().trust_remote_code else ()),
            *server_settings(self.name).flags,
        ]

    def with_key(self, launch: Launch, key: str, scratch: Path) -> Launch:
        """The launch of a server that asks for this key. `scratch` is a private folder."""
        return Launch(launch.command, launch.environment | {self.key_variable: key})

    def option_arguments(self, options: ServerOptions, dtype: str) -> list[str]:
        values = options.model_dump(exclude_defaults=True) | ({} if dtype == "auto" else {"dtype": dtype})
        return [
            word for name, flag in self.option_flags.items() if name in values for word in (flag, str(values[name]))
        ]
