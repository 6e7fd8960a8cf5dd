"""What an engine must say about itself. Each engine is one file in this package, named once in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.checkpoint.tensors import SAFETENSORS
from dflash_core.errors import InputError
from dflash_core.plan.cards import Card
from dflash_core.plan.setting import Allocation, Models, Setting
from dflash_core.target.target import Target
from dflash_core.workload.contender import Contender
from dflash_core.workload.records import Record
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, Method


class Engine:
    """Something that loads drafters."""

    name: str
    """Its name in commands, stored runs and review rules."""
    label: str
    review_label: str = ""
    """Its name with the version that the rules were written for. If set, every review gives it a verdict."""
    quantisations: frozenset[str] = frozenset()
    """The `quant_method`s that it loads."""
    weight_format = SAFETENSORS


class BenchmarkEngine(Engine, ABC):
    """An engine that DFlash Lens can run and measure."""

    description: str
    """Shown in the benchmark form."""
    command_note: str
    """Shown above the command that a memory plan prints."""
    is_server = False
    uses_traces = False
    """It works from a recording of the target's answers, so it loads the target at most once."""

    @abstractmethod
    def require_target(self, target: Checkpoint) -> None:
        """Raise InputError if this machine cannot run that target on this engine. Only headers are read."""

    @abstractmethod
    def allocate(self, models: Models, setting: Setting, cards: list[Card]) -> Allocation:
        """The memory that it needs, and which of the cards it takes."""

    @abstractmethod
    def obstacle(self, target: Target, setting: Setting, cards: list[Card]) -> str | None:
        """The reason why it cannot run that setting even with enough memory, or None."""

    @abstractmethod
    def command(self, target: Target, drafter_folder: str, setting: Setting) -> list[str]:
        """The command that a user runs for that setting."""

    @abstractmethod
    def records(self, request: BenchRequest, contenders: Sequence[Contender], reporter: Reporter) -> Iterator[Record]:
        """Run a benchmark. It yields one record for each prompt and way of decoding."""

    def require_suitable(self, request: BenchRequest) -> None:
        """Raise InputError for options that do not go with this engine or with each other."""
        is_server, is_replay = self.is_server, self.uses_traces
        most, count = max(request.concurrencies), len(request.prompts)
        without_drafter = set() if request.url else set(request.methods) - {request.own_method}
        faults = {
            "A URL names a running server, so the engine must be a server too.": request.urls and not is_server,
            "A baseline URL needs the URL of the server that speculates.": request.baseline_url and not request.url,
            "No server builds draft trees: use the built-in engine or replay.": request.tree_budgets and is_server,
            "Only a server takes several requests at once.": request.concurrencies != [1] and not is_server,
            "A running server has one method and one draft length, fixed when it started.": request.url
            and (request.draft_lengths or len(request.methods) > 1),
            "A running server has one drafter and one least confidence, fixed when it started.": request.url
            and (request.rank_with or request.min_confidence),
            "The eagle3 method needs an EAGLE-3 drafter.": Method.EAGLE3 in without_drafter and not request.eagle3,
            "The dspark method needs a DSpark drafter.": Method.DSPARK in without_drafter,
            "Answers from a file are not sampled: set the temperature to 0.": request.answers_from_file
            and request.sampling.temperature,
            "Only replay works from the answers in a file.": request.answers_from_file and not is_replay,
            "Further drafters need a first one to stand beside.": request.rank_with and not request.own_method,
            f"{most} requests at once need as many prompts, but there are {count}.": most > count,
        }
        if fault := next((text for text, holds in faults.items() if holds), None):
            raise InputError(fault)

    def restart_warning(self, request: BenchRequest) -> str | None:
        starts = request.contender_count * max(1, len(request.draft_lengths)) + 1
        if not self.is_server or request.url or starts == 2:
            return None
        return (
            f"{self.label} will start {starts} times, loading the target each time: once for each method and "
            "draft length, and once for the baseline that they share."
        )
