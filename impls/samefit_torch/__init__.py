"""PyTorch."""

from samefit.cell import MODES
from samefit.contract import Implementation
from samefit.solver import SOLVER_SWITCHES

IMPLEMENTATION = Implementation(
    backend="samefit_torch.backend:TorchBackend",
    packages=("torch",),
    summary="torch.nn layers and losses, torch.optim.SGD",
    modes=MODES,
    gpu_requirement="torch",
    switches=lambda mode: SOLVER_SWITCHES,
)
