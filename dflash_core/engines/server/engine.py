"""What a server engine must say about itself: its command line, its protocol and its memory."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.sources.hub_id import parse_hub_id
from dflash_core.checkpoint.tensors import SAFETENSORS
from dflash_core.engines.engine import BenchmarkEngine
from dflash_core.engines.server.acceptance import Counters
from dflash_core.errors import InputError
from dflash_core.pair.export.layouts import Format
from dflash_core.plan.cards import Card, orders_of_preference
from dflash_core.plan.setting import Allocation, Models, Setting
from dflash_core.settings import current_settings, server_settings, variable
from dflash_core.target.target import Target
from dflash_core.workload.contender import Contender
from dflash_core.workload.records import Acceptance, Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, ServerOptions


class ServerEngine(BenchmarkEngine):
    """A separate program that speaks OpenAI's chat API. DFlash Lens launches it, or attaches to a running one."""

    is_server = True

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
    optional_flags: tuple[str, ...] = ()
    """Added when we launch it with a drafter. A version that does not know them is started again without."""
    environment: Mapping[str, str] = {}
    """Keeps a launched server on loopback, with its usage reports off."""
    share_on_any_card: float | None = None
    """The memory share in a command that is printed for no particular card. None leaves it to the server."""
    export_formats: tuple[Format, ...] = (Format.DFLASH,)
    """The exports that it loads. It is launched with the first."""
    default_drafts: int | None = None
    """How many it drafts unless it is told, if that does not follow the drafter's block."""
    caps_drafts_at_block = False
    methods_with_fixed_drafts: tuple[str, ...] = ()
    """For these it takes the draft length from the drafter's config, and has no flag."""
    confidence_flag: str | None = None
    """Sets the least confidence at which a DSpark drafter goes on."""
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
        return self.why_not_target(target.checkpoint) or self.too_few_cards(setting, cards)

    def too_few_cards(self, setting: Setting, cards: list[Card]) -> str | None:
        wanted, count = setting.tensor_parallel_size, len(cards)
        return f"A tensor-parallel size of {wanted} needs as many GPUs, but has {count}." if wanted > count else None

    def why_not_target(self, target: Checkpoint) -> str | None:
        if target.format == self.weight_format:
            return None
        return f"{self.label} is given {self.weight_format} targets only, and {target.name} is a {target.format}."

    def require_suitable(self, request: BenchRequest) -> None:
        super().require_suitable(request)
        if request.min_confidence and not self.confidence_flag:
            raise InputError(f"{self.label} has no threshold on a draft's confidence. Leave that at 0.")
        if request.draft_lengths and self.cannot_sweep(request):
            raise InputError(f"{self.label} takes this drafter's draft length from its config, so it cannot be swept.")

    def cannot_sweep(self, request: BenchRequest) -> bool:
        return request.contender_count == 1 and request.own_method in self.methods_with_fixed_drafts

    def takes_as_it_is(self, contender: Contender, request: BenchRequest) -> bool:
        """The request's `eagle3` is handed over with its own config, unreviewed, so that any variant can be run."""
        if contender.drafter is None or contender.location != request.eagle3 or contender.location in request.rank_with:
            return False
        checkpoint = contender.drafter.pair.drafter.checkpoint
        return checkpoint.config is not None and checkpoint.format == self.weight_format == SAFETENSORS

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

    def command(self, target: Target, drafter_folder: str, setting: Setting, port: int | None = None) -> list[str]:
        """It always has a context length and a request limit: with their defaults, a 27B hybrid does not fit 80 GB."""
        flags = ["--host", "127.0.0.1", *(["--port", str(port)] if port else [])]
        limited = setting.model_copy(update={"max_sequences": setting.request_limit})
        flags += self.option_arguments(limited, setting.dtype)
        flags += self.hybrid_flags if target.recurrent_layers else ()
        speculation = self.speculation_flags(setting.method, drafter_folder, setting.drafts)
        return [*self.printed_program, *self.printed_target(target.checkpoint), *flags, *speculation]

    def printed_target(self, target: Checkpoint) -> list[str]:
        """How a printed command names a target: by its folder, or its Hub id and revision."""
        folder, hub_id = target.files.local_folder, parse_hub_id(target.location)
        if target.format != self.weight_format or not (folder or hub_id):
            return self.target_arguments("TARGET")
        if hub_id and not folder:
            return self.target_arguments(hub_id.repo) + (["--revision", hub_id.revision] if hub_id.revision else [])
        return self.target_arguments(str(folder))

    def path_in(self, folder: Path, checkpoint: Checkpoint) -> str:
        """What it is pointed at, for a checkpoint whose files are in `folder`."""
        return str(folder)

    def launch_command(self, request: BenchRequest, target_folder: str) -> list[str]:
        """The command that a benchmark starts it with, before the speculation flags are added."""
        return [
            *self.program(),
            *self.target_arguments(target_folder),
            *self.option_arguments(request.server, request.dtype),
            *self.benchmark_flags,
            *self.remote_code_flags * current_settings().trust_remote_code,
            *server_settings(self.name).flags,
        ]

    def option_arguments(self, options: ServerOptions, dtype: str) -> list[str]:
        values = options.model_dump(exclude_defaults=True) | ({} if dtype == "auto" else {"dtype": dtype})
        return [
            word for name, flag in self.option_flags.items() if name in values for word in (flag, str(values[name]))
        ]

    def records(self, request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
        from dflash_core.engines.server.benchmark import ServerBenchmark  # A review does not need an HTTP client.

        benchmark = ServerBenchmark(self, request, reporter)
        return benchmark.attached() if request.url else benchmark.launched(contenders)
