"""The devices that a job waits for, and those that its worker takes: the cards that the plan names."""

import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from dflash_core.errors import InputError
from dflash_core.formatting import plural
from dflash_core.hosts import is_loopback
from dflash_core.jobs.fit import MemoryDemand
from dflash_core.measure.gpus import Gpu, describe_hardware, environment_for, visible_gpus
from dflash_core.plan.cards import this_cpu
from dflash_core.store.facts import RunFacts
from dflash_core.store.runs import DEVICE
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import JobRequest, ServerOptions


def claim_devices(demand: MemoryDemand, reporter: Reporter) -> tuple[JobRequest, list[Gpu]]:
    """Return the request, completed from the plan, and its GPUs. This runs before anything is downloaded or loaded."""
    request, offered = demand.request, demand.offered_gpus()
    plan, gpus = demand.plan(demand.cards(offered)), offered
    if offered and plan and plan.allocation and (plan.fits or demand.engine.is_server):
        by_index = {gpu.index: gpu for gpu in offered}
        gpus = [by_index[card.index] for card in plan.allocation.cards]
    if gpus or request.keeps_off_gpus:
        os.environ.update(environment_for(gpus))  # Before torch first looks, and a server inherits it.
    if gpus and not demand.engine.is_server:
        from dflash_core.decode.machine import why_no_cuda  # Loads torch.

        if cause := why_no_cuda():
            problem = f"NVML sees {gpus[0].name}, but torch cannot use it: {cause}."
            if request.gpus:
                raise InputError(f"{problem} Install a torch that suits the card and its driver, or choose no GPU.")
            reporter.note(f"This job runs on the CPU. {problem}")
            plan, gpus = demand.plan([this_cpu()]), []
    demand.require_fit(plan)
    hardware = describe_hardware(gpu.name for gpu in gpus)
    reporter.add_facts(RunFacts(hardware=hardware, has_thinking_mode=demand.target.tokens.has_thinking_mode))
    if not demand.target.tokens.takes_tools and (count := sum(bool(prompt.tools) for prompt in request.prompts)):
        reporter.note(
            f"The target's chat template has no place for tools, so it may drop those of {plural(count, 'prompt')}."
        )
    if demand.engine.is_server:
        setting = plan.launch if plan else demand.runs[0][1]
        server = setting.model_dump(include=set(ServerOptions.model_fields)) | {"max_sequences": setting.request_limit}
        reporter.add_facts(
            RunFacts(
                context_length=setting.context_length,
                max_sequences=setting.request_limit,
                memory_share=setting.memory_share,
            )
        )
        return request.model_copy(update={"server": ServerOptions.model_validate(server)}), gpus
    layers = plan.allocation.layers_per_gpu if gpus and plan and plan.allocation and plan.fits else ()
    return request.model_copy(update={"layers_per_gpu": layers}), gpus


def report_used_devices(demand: MemoryDemand, reporter: Reporter) -> None:
    """Record the devices that were really used. A job whose trace already existed may not have needed them all."""
    if not demand.engine.is_server:
        from dflash_core.decode.machine import used_gpu_names

        reporter.add_facts(RunFacts(hardware=describe_hardware(used_gpu_names())))


def _devices(urls: Sequence[str], chosen: Sequence[int]) -> list[str]:
    """A server on loopback may be using this machine's devices, so a job that measures it holds those too."""
    if urls and not any(is_loopback(urlsplit(url).hostname or "") for url in urls):
        return list(urls)
    gpus = visible_gpus()
    if missing := sorted(set(chosen) - {gpu.index for gpu in gpus}):
        numbers = ", ".join(str(gpu.index) for gpu in gpus) or "none"
        raise InputError(f"There is no GPU {missing[0]} that NVML can read: this machine shows {numbers}.")
    return list(urls) + ([gpu.uuid for gpu in gpus if gpu.index in chosen or not chosen] or ["cpu"])


def device_holds(urls: Sequence[str], gpus: Sequence[int], keeps_off_gpus: bool = False) -> list[str]:
    """The devices that a job waits for, as `Run.holds` names them."""
    return [DEVICE + device for device in (["cpu"] if keeps_off_gpus else _devices(urls, gpus))]
