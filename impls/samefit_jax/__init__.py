"""JAX, with flax's layers and optax's losses and optimiser."""

from samefit.cell import CHOICES, EVERY_METHOD, EVERY_MODE, OPTIMIZERS
from samefit.contract import DefaultCell, Implementation
from samefit.hypothesis import EVERY_PART
from samefit_runtime.networks import default_cell, with_networks
from samefit_runtime.on_jax import GPU_REQUIREMENT, batches_seeds, jax_switches

_DENSE = Implementation(
    backend="samefit_jax.backend:JaxBackend",
    packages=("jax", "jaxlib", "flax", "optax"),
    summary="flax layers, optax losses and optimisers, BlackJAX",
    methods=EVERY_METHOD,
    modes=EVERY_MODE,
    choices=CHOICES,
    optimizers=OPTIMIZERS,
    has_l2=True,
    parts=EVERY_PART,
    gpu_requirement=GPU_REQUIREMENT,
    switches=jax_switches,
    batches_seeds=batches_seeds,
    default_cells=(
        default_cell("convnet"),
        default_cell("transformer", "jax.jit"),
        # A dense study has a reference, so it can judge releases that are too old for the twin.
        DefaultCell("deviance", "lax.scan", {"method": "sgd"}),
    ),
)
IMPLEMENTATION = with_networks(_DENSE, "samefit_jax.networks")
