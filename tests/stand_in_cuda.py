"""PyTorch's real GPU path, on the CPU, under the rules of CUDA graphs.

A capture runs no Python again, changes no memory and may read no value. A replay repeats the same
operations on the same addresses. Inductor is left out, as its kernels cannot be recorded here.
"""

from contextlib import nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samefit_runtime.on_torch import backend
from samefit_torch.backend import TorchBackend
from tests.stand_in_nvml import use_card


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "it read a value"
        kwargs = kwargs or {}
        result = args[0] if operation._schema.is_mutable else operation(*args, **kwargs)
        if not operation.is_view:
            self.operations.append((operation, args, kwargs, result))
        return result

    def replay(self):
        use_card(work=True)
        for operation, args, kwargs, recorded in self.operations:
            found = operation(*args, **kwargs)
            for address, value in zip(tree_leaves(recorded), tree_leaves(found), strict=True):
                address.copy_(value)


def _pretend():
    for name in ("Stream", "current_stream", "synchronize", "empty_cache"):
        setattr(torch.cuda, name, mock.Mock())
    torch.cuda.reset_peak_memory_stats = torch.cuda.max_memory_allocated = lambda: 0
    torch.cuda.stream = nullcontext
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, lambda graph, stream: graph
    backend._TORCH_DEVICE["gpu"], backend.device_of = "cpu", lambda _: "gpu"
    backend.TorchRuntime.devices = lambda _: ["cpu", "gpu"]
    backend.cuda_graphs._MAX_STEPS_IN_A_GRAPH = 2
    mock.patch("torch._inductor.compile", lambda graph, inputs: graph).start()


def Torch(*args, **kwargs):
    _pretend()
    return TorchBackend(*args, **kwargs)


def Keras(*args, **kwargs):
    with mock.patch.dict("os.environ", KERAS_TORCH_DEVICE="cpu"):
        from samefit_keras.on_torch import KerasOnTorch
    _pretend()
    return KerasOnTorch(*args, **kwargs)
