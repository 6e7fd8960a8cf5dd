"""What a job needs of the devices: which it waits for, and whether it fits their memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from dflash_core.engines.engine import Engine
from dflash_core.errors import InputError
from dflash_core.hardware.cards import Card, cards_of, this_cpu
from dflash_core.hardware.gpus import Gpu, chosen_gpus, visible_gpus
from dflash_core.hardware.plan.methods import SpeculatorMemory
from dflash_core.hardware.plan.planner import Plan
from dflash_core.hardware.plan.prompts import least_lengths, prompt_lengths
from dflash_core.hardware.plan.setting import Setting
from dflash_core.hosts import is_loopback
from dflash_core.limits import require_block_size, require_context
from dflash_core.prompts.prompt import OWN_ANSWER
from dflash_core.runs.contender import Contender
from dflash_core.runs.request import JobRequest
from dflash_core.settings import server_settings
from dflash_core.store.run_record import DEVICE
from dflash_core.target.target import Target

OWN_PLACEMENT = re.compile(
    r"parallel|offload|quantization|gpu-layers|cpu-moe|override-tensor|cache-type|^--?(tp|dp|pp|ep|q|ngl|ot|ct[kv])\b"
)


class DoesNotFitError(InputError):
    """The plan says that the job does not fit. The user can overrule that."""


@dataclass(frozen=True)
class MemoryDemand:
    """The memory that a job will need."""

    request: JobRequest
    engine: Engine
    """The engine that loads the target."""
    target: Target
    runs: list[tuple[SpeculatorMemory, Setting]]
    """One for each way of speculating. They are loaded one after another, with the same limits."""
    may_not_load: bool = False
    """The target is offloaded, or was traced before and may not have to be loaded. Such a job is never refused."""

    def offered_gpus(self) -> list[Gpu]:
        return [] if self.request.is_cpu_only else chosen_gpus(self.request.gpus)

    def cards(self, gpus: list[Gpu], as_if_idle: bool = False) -> list[Card]:
        """Empty where the memory is unknown, or the operator's flags place a server in ways that are not modelled."""
        if not self.engine.is_server:
            return cards_of(gpus, as_if_idle) if gpus else [this_cpu()]
        flags = server_settings(self.engine.name).flags
        is_operators = any(flag.startswith("-") and OWN_PLACEMENT.search(flag) for flag in flags)
        return [] if is_operators else cards_of(gpus, as_if_idle)

    def plan(self, cards: list[Card]) -> Plan | None:
        """The plan of the run that needs the most memory."""
        plans = [Plan(self.engine, self.target, *run, cards) for run in self.runs] if cards else []
        return max(plans, key=lambda plan: (plan.fits is False, plan.need_bytes or 0), default=None)

    def refusal(self, plan: Plan | None) -> str | None:
        """The reason to refuse the job, or None."""
        if plan is None or plan.fits is not False or self.may_not_load:
            return None
        return f"This job does not fit {self.engine.label if self.engine.is_server else 'in memory'}. {plan.verdict}"

    def require_fit(self, plan: Plan | None) -> None:
        if not self.request.skip_memory_check and (refusal := self.refusal(plan)):
            advice = "That is calculated, not measured: to try anyway, skip the memory check."
            raise DoesNotFitError(f"{refusal} {advice}", "--skip-memory-check")

    def plan_when_idle(self) -> Plan | None:
        """Plan as if the cards were idle, because earlier jobs in the queue may be using them now."""
        return self.plan(self.cards(self.offered_gpus(), as_if_idle=True))


def request_lengths(request: JobRequest, contenders: list[Contender]) -> list[int]:
    """The tokens of each prompt with its answers. Raises InputError for a job beyond the limits of every job."""
    target, new_tokens = contenders[0].target, 1 if request.answers_from_file else request.max_new_tokens
    for _, config in (each.drafter for each in contenders if each.drafter):
        require_block_size(config["block_size"] or 0)
    for index, length in enumerate(least_lengths(target.checkpoint, request.prompts)):
        require_context(index, length, new_tokens, target.max_position_embeddings)  # The worker counts more exactly.
    lengths = prompt_lengths(target.checkpoint, request.prompts)
    answers = [1 + prompt.messages.count(OWN_ANSWER) for prompt in request.prompts]
    return [length + count * request.max_new_tokens for length, count in zip(lengths, answers, strict=True)]


def _devices(urls: Sequence[str], chosen: Sequence[int]) -> list[str]:
    """A server on loopback may be using this machine's devices, so a job that measures it holds those too."""
    if urls and not any(is_loopback(urlsplit(url).hostname or "") for url in urls):
        return list(urls)
    gpus = visible_gpus()
    if missing := sorted(set(chosen) - {gpu.index for gpu in gpus}):
        numbers = ", ".join(str(gpu.index) for gpu in gpus) or "none"
        raise InputError(f"There is no GPU {missing[0]} that NVML can read: this machine shows {numbers}.")
    return list(urls) + ([gpu.uuid for gpu in gpus if gpu.index in chosen or not chosen] or ["cpu"])


def device_holds(urls: Sequence[str], gpus: Sequence[int], is_cpu_only: bool = False) -> list[str]:
    """The devices that a job waits for, as `Run.holds` names them."""
    return [DEVICE + device for device in (["cpu"] if is_cpu_only else _devices(urls, gpus))]
