"""Fit cells by PyTorch's real GPU path on stubs/cuda.c, and print what the stub counted.

The kernels compute nothing, so there is no answer to check and no time to report.
"""

import ctypes
import json
import os
import pkgutil
import sys

import torch
from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder
from torch.utils._python_dispatch import TorchDispatchMode

from samefit.engine.selection import select
from samefit.engine.settings import cache_directory
from samefit.errors import NotProfiledError
from samefit.problem import draw_problem

STUB = ctypes.CDLL("libcuda.so.1")
COUNTERS = "launches", "captured_launches", "graph_launches", "violations"


class OnTheHost(TorchDispatchMode):
    """Inductor folds constants by computing them on the device, where the stub would give zeros."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        moved = {"device": torch.device("cpu")} if "device" in (kwargs or {}) else {}
        return operation(*args, **(kwargs or {}) | moved)


def fold_on_the_host(folder, fold=UniformValueConstantFolder.run):
    with OnTheHost():
        return fold(folder)


def counted(backend, work):
    def counts():
        found = {name: ctypes.c_long.in_dll(STUB, f"stub_{name}").value for name in COUNTERS}
        return found | {"compilations": backend.compilations()}

    before, _, after = counts(), work(), counts()
    return {name: after[name] - before[name] for name in after}


def fit_twice(backend, impl, options):
    selection = select(impl=impl, device="gpu", **options)
    [cell] = (task.cell for task in selection.tasks)
    problem, _ = draw_problem(
        selection.sources[cell.study].study, cell.method, seed=1, rows=cell.rows
    )
    fit = backend.prepare(problem, cell)
    outcomes = []
    first, steady = (counted(backend, lambda: outcomes.append(fit())) for _ in range(2))
    path = outcomes[-1].path
    found = {"device": outcomes[-1].device, "dtype": path.dtype.name, "lines": len(path)}
    return found | {"cache": outcomes[0].compile_cache, "first": first, "steady": steady}, fit


def break_a_rule():
    """Read a value back during a capture, to show that the stub would notice."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            torch.ones(1, device="cuda").item()
    except RuntimeError:
        pass


def main(impl, backend_class, setup, cases):
    UniformValueConstantFolder.run = fold_on_the_host
    backend = pkgutil.resolve_name(backend_class)(1, cache_directory(), device="gpu", **setup)
    fits = [fit_twice(backend, impl, options) for options in cases]
    found = {"cells": [figures for figures, _ in fits]}
    try:
        found["kernels"] = backend.kernels(fits[0][1])
    except NotProfiledError as reason:
        found["why_not_profiled"] = str(reason)
    found["broken_rules"] = counted(backend, break_a_rule)["violations"]
    print(json.dumps(found), flush=True)
    os._exit(0)  # The CUDA runtime's own clean-up would call into the stub's missing insides.


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
