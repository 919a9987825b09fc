"""PyTorch."""

from samefit.cell import CHOICES, MODES
from samefit.contract import Implementation
from samefit_runtime.on_torch import GPU_REQUIREMENT, torch_switches

IMPLEMENTATION = Implementation(
    backend="samefit_torch.backend:TorchBackend",
    packages=("torch",),
    summary="torch.nn layers and losses, torch.optim.SGD",
    modes=MODES,
    choices=CHOICES,
    gpu_requirement=GPU_REQUIREMENT,
    switches=torch_switches,
)
