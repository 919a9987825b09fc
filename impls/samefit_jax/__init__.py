"""JAX, with flax's layers and optax's losses and optimiser."""

from samefit.cell import CHOICES, MODES
from samefit.contract import Implementation
from samefit_runtime.on_jax import GPU_REQUIREMENT, jax_switches

IMPLEMENTATION = Implementation(
    backend="samefit_jax.backend:JaxBackend",
    packages=("jax", "jaxlib", "flax", "optax"),
    summary="flax layers, optax losses and SGD",
    modes=MODES,
    choices=CHOICES,
    gpu_requirement=GPU_REQUIREMENT,
    switches=jax_switches,
)
