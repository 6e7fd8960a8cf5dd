"""What an engine must say about itself. Each engine is one file in this package, named once in `registry.py`."""

from abc import ABC, abstractmethod

from dflash_core.checkpoint.listing import Checkpoint
from dflash_core.config.config import Config
from dflash_core.errors import InputError
from dflash_core.families.reading import own_config
from dflash_core.hardware.cards import Card
from dflash_core.hardware.plan.setting import Allocation, Models, Setting
from dflash_core.limits import require_block_size
from dflash_core.pair.pair import Pair
from dflash_core.review.runnable import FaultyConfigError, require_weights
from dflash_core.runs.contender import Contender, method_inside
from dflash_core.target.target import Target


class Engine(ABC):
    """A program that DFlash Lens can plan for, run and measure."""

    name: str
    """Its name in commands, stored runs and review rules."""
    label: str
    description: str
    """Shown in the benchmark form."""
    command_note: str
    """Shown above the command that a memory plan prints."""
    is_server = False
    splits_by_layer = False
    """It can use any number of cards. Otherwise their number must divide the heads."""
    takes_schedule = False
    """It can draft another number of tokens at each load."""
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
    def command(self, target: Target, drafter_folder: str | None, setting: Setting) -> list[str]:
        """The command that a user runs for that setting."""

    def require_contender(self, contender: Contender) -> None:
        """Raise for a drafter or an MTP head that this engine cannot run. Only headers are read."""
        if contender.drafter:
            pair, config = contender.drafter
            require_weights(pair.drafter.checkpoint)
            require_block_size(config["block_size"] or 0)
            self.require_drafter(pair, config)
        elif contender.head_files:
            require_weights(contender.head_files)
        if cause := self.why_not(contender):
            raise InputError(cause)

    def require_named_contender(self, contender: Contender) -> None:
        """The same, with the drafter's name in the error, for one whose review the user has not seen."""
        try:
            self.require_contender(contender)
        except (FaultyConfigError, InputError) as error:
            if contender.drafter is None:
                raise
            checkpoint = contender.drafter.pair.drafter.checkpoint
            problem = "cannot run"
            if isinstance(error, FaultyConfigError):
                is_bare = own_config(checkpoint) is None
                problem = "is bare, and does not fit this config" if is_bare else "cannot run under its own config"
            raise InputError(f"{checkpoint.name} {problem}. {error}") from None

    @abstractmethod
    def require_drafter(self, pair: Pair, config: Config) -> None:
        """Raise if the review finds an error for this engine, or the engine cannot take that config."""

    @abstractmethod
    def why_not(self, contender: Contender) -> str | None:
        """For an MTP head, or a drafter inside the target: None if this engine can be asked to run it."""

    def why_no_mtp(self, target: Target) -> str | None:
        """None if this engine can be asked to run what the target holds under `mtp.`."""
        return self.why_not(Contender(method_inside(target), target))
