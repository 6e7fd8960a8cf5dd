"""In the worker, once its turn has come: take the cards that the plan names, and hide the others."""

import os
from typing import TypeVar

from dflash_core.errors import InputError
from dflash_core.jobs.fit import memory_demand
from dflash_core.measure.gpus import Gpu, chosen_gpus, environment_for
from dflash_core.plan.cards import this_cpu
from dflash_core.workload.reporter import Reporter
from dflash_core.workload.request import BenchRequest, JobRequest, ServerOptions

Request = TypeVar("Request", bound=JobRequest)


def claim(request: Request, reporter: Reporter) -> tuple[Request, list[Gpu]]:
    """The request with what the plan adds to it, and the GPUs that it gets. Nothing has been downloaded or loaded."""
    demand, offered = memory_demand(request), chosen_gpus(request.gpus)
    plan, gpus = demand.plan(demand.cards(offered)), offered
    if offered and plan and plan.allocation and (plan.fits or demand.engine.is_server):
        by_index = {gpu.index: gpu for gpu in offered}
        gpus = [by_index[card.index] for card in plan.allocation.cards]
    if gpus:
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
    reporter.fact("has_thinking_mode", demand.target.tokens.has_thinking_mode)

    if isinstance(request, BenchRequest) and demand.engine.is_server:
        setting = plan.launch if plan else demand.runs[0][1]
        limits = setting.model_dump(include={"context_length", "memory_share"})
        limits["max_sequences"] = setting.request_limit
        for name, value in limits.items():
            reporter.fact(name, value)
        server: ServerOptions = request.server.model_copy(update=limits)
        return request.model_copy(update={"server": server}), gpus
    layers = plan.allocation.layers_per_gpu if gpus and plan and plan.allocation and plan.fits else ()
    return request.model_copy(update={"layers_per_gpu": layers}), gpus
