"""What a server engine must say about itself: its command line, its protocol and its memory."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.server.acceptance import Counters
from dflash_core.errors import InputError
from dflash_core.pair.pair import ConfiguredPair
from dflash_core.plan.cards import Card, orders_of_preference
from dflash_core.plan.setting import Allocation, Models, Setting
from dflash_core.settings import current_settings, server_settings, variable
from dflash_core.target.target import Target
from dflash_core.workload.records import Acceptance, Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, ServerOptions


class ServerEngine(BenchmarkEngine):
    """A separate program that speaks OpenAI's chat API. DFlash Lens launches it, or attaches to a running one."""

    is_server = True

    printed_program: tuple[str, ...]
    """How the commands that we print start it."""
    install_advice: str
    option_flags: Mapping[str, str]
    """Its flag for `dtype` and for each field of ServerOptions that it has."""
    no_prefix_caching_flag: str
    benchmark_flags: tuple[str, ...]
    """Added when we launch it."""
    optional_flags: tuple[str, ...] = ()
    """Added when we launch it with a drafter. A version that does not know them is started again without."""
    environment: Mapping[str, str]
    """Keeps a launched server on loopback, with its usage reports off."""
    share_on_any_card: float | None = None
    """The memory share in a command that is printed for no particular card. None leaves it to the server."""
    reads_speculators_format = False
    limits_context_to_drafter = False
    """It refuses a context beyond the drafter's max_position_embeddings."""
    version_path: str
    generated_counter: str
    """The Prometheus counter of all generated tokens."""

    @abstractmethod
    def installed_program(self) -> list[str]:
        """The command of an installation in a usual place. Empty if there is none."""

    @abstractmethod
    def target_arguments(self, target: str) -> list[str]: ...

    @abstractmethod
    def speculation_flags(self, method: str, drafter_folder: str | None, drafts: int) -> list[str]: ...

    @abstractmethod
    def request_fields(self, top_k: int) -> dict[str, Any]:
        """What a chat request needs beyond OpenAI's own fields."""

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
        wanted, count = setting.tensor_parallel_size, len(cards)
        return f"A tensor-parallel size of {wanted} needs as many GPUs, but has {count}." if wanted > count else None

    def require_target(self, target: Checkpoint) -> None:
        """A server judges its targets itself, so it only has to be installed."""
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

    def command(self, target: Target, drafter_folder: str, setting: Setting, port: int | None = None) -> list[str]:
        """It always has a context length and a request limit: with their defaults, a 27B hybrid does not fit 80 GB."""
        name, revision = _served_name(target.checkpoint)
        flags = [*revision, "--host", "127.0.0.1", *(["--port", str(port)] if port else [])]
        flags += self._flags_for(setting.model_copy(update={"max_sequences": setting.request_limit}), setting.dtype)
        if target.recurrent_layers:  # Prefix caching keeps more recurrent states than the plan counts.
            flags.append(self.no_prefix_caching_flag)
        speculation = self.speculation_flags(setting.method, drafter_folder, setting.drafts)
        return [*self.printed_program, *self.target_arguments(name), *flags, *speculation]

    def launch_command(self, request: BenchRequest, target_folder: str) -> list[str]:
        """The command that a benchmark starts it with, before the speculation flags are added."""
        return [
            *self.program(),
            *self.target_arguments(target_folder),
            *self._flags_for(request.server, request.dtype),
            self.no_prefix_caching_flag,
            *self.benchmark_flags,
            *["--trust-remote-code"] * current_settings().trust_remote_code,
            *server_settings(self.name).flags,
        ]

    def _flags_for(self, options: ServerOptions, dtype: str) -> list[str]:
        values = options.model_dump(exclude_defaults=True) | ({} if dtype == "auto" else {"dtype": dtype})
        return [
            word for name, flag in self.option_flags.items() if name in values for word in (flag, str(values[name]))
        ]

    def records(
        self, request: BenchRequest, drafters: Sequence[ConfiguredPair], reporter: Reporter
    ) -> Iterator[Record]:
        from dflash_core.engines.server.benchmark import ServerBenchmark  # A review does not need an HTTP client.

        benchmark = ServerBenchmark(self, request, reporter)
        return benchmark.attached() if request.url else benchmark.launched(drafters)


def _served_name(target: Checkpoint) -> tuple[str, list[str]]:
    """How a server is told of a target: its folder or Hub id, and the flag for a revision."""
    if target.files.local_folder:
        return str(target.files.local_folder), []
    hub_id = parse_hub_id(target.location)
    if hub_id is None:
        return "TARGET", []
    return hub_id.repo, ["--revision", hub_id.revision] if hub_id.revision else []
