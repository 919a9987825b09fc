"""PyTorch."""

from samefit.cell import CHOICES, EVERY_MODE, OPTIMIZERS
from samefit.contract import Implementation
from samefit.hypothesis import EVERY_PART
from samefit_runtime.networks import default_cell, with_networks
from samefit_runtime.on_torch import GPU_REQUIREMENT, torch_switches

_DENSE = Implementation(
    backend="samefit_torch.backend:TorchBackend",
    packages=("torch",),
    summary="torch.nn layers and losses, torch.optim",
    modes=EVERY_MODE,
    choices=CHOICES,
    optimizers=OPTIMIZERS,
    has_l2=True,
    parts=EVERY_PART,
    gpu_requirement=GPU_REQUIREMENT,
    switches=torch_switches,
    default_cells=(
        default_cell("convnet"),
        default_cell("transformer"),
        default_cell("convnet", "torch.compile", mode="compiled"),
    ),
)
IMPLEMENTATION = with_networks(_DENSE, "samefit_torch.networks")
