"""The PyTorch runtime. This module imports no framework."""

import sys

from samefit.cell import Setup
from samefit.contract import CudaBuild
from samefit.solver import SOLVER_SWITCHES

GPU_REQUIREMENT = (CudaBuild("torch", 13),)  # PyPI has no other build for Linux.


def torch_switches(setup: Setup) -> dict[str, str]:
    # Without a fixed workspace, cuBLAS may choose its algorithm by what memory is free.
    return SOLVER_SWITCHES | ({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if setup.deterministic else {})


def dynamo_graphs() -> int:
    """Return how many graphs `torch.compile` has made in this process."""
    dynamo = sys.modules.get("torch._dynamo.utils")  # Importing it takes seconds.
    return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
