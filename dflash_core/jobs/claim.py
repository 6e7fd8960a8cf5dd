"""The devices that a worker takes: the cards that the plan names."""

import os

from dflash_core.errors import InputError
from dflash_core.formatting import plural
from dflash_core.hardware.cards import this_cpu
from dflash_core.hardware.gpus import Gpu, describe_hardware, environment_for
from dflash_core.jobs.devices import MemoryDemand
from dflash_core.runs.reporter import Reporter
from dflash_core.runs.request import JobRequest, ServerOptions
from dflash_core.store.facts import RunFacts
from dflash_core.target.chat_template import thinks_by_default


def claim_devices(demand: MemoryDemand, reporter: Reporter) -> tuple[JobRequest, list[Gpu]]:
    """Return the request, completed from the plan, and its GPUs. This runs before anything is downloaded or loaded."""
    request, offered = demand.request, demand.offered_gpus()
    plan, gpus = demand.plan(demand.cards(offered)), offered
    if offered and plan and plan.allocation and (plan.fits or demand.engine.is_server):
        by_index = {gpu.index: gpu for gpu in offered}
        gpus = [by_index[card.index] for card in plan.allocation.cards]
    if gpus or request.is_cpu_only:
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
    tokens = demand.target.tokens
    default = thinks_by_default(tokens.template)
    reporter.add_facts(
        RunFacts(hardware=hardware, has_thinking_mode=tokens.has_thinking_mode, thinks_by_default=default)
    )
    if not demand.target.tokens.takes_tools and (count := sum(bool(prompt.tools) for prompt in request.prompts)):
        reporter.note(
            f"The target's chat template has no place for tools, so it may drop those of {plural(count, 'prompt')}."
        )
    if demand.engine.is_server:
        setting = plan.launch if plan else demand.runs[0][1]
        server = setting.model_dump(include=set(ServerOptions.model_fields)) | {"max_sequences": setting.request_limit}
        reporter.add_facts(
            RunFacts(
                context_length=None if setting.extracted_layers else setting.context_length,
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
