"""vLLM's connector for hidden states, with what its CPU build lacks: pinned memory, streams and events."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from vllm.distributed.kv_transfer.kv_connector.v1 import example_hidden_states_connector as stock


class Nothing:
    """Stands for a stream or an event, whose work is always done."""

    def __getattr__(self, _name):
        return lambda *_: True


class TorchWithoutCuda:
    cuda = SimpleNamespace(Stream=Nothing, Event=Nothing, stream=nullcontext)

    def __getattr__(self, name):
        return getattr(torch, name)

    def empty_like(self, tensor, **_):
        return torch.empty_like(tensor)


stock.torch = TorchWithoutCuda()
ExampleHiddenStatesConnector = stock.ExampleHiddenStatesConnector
