"""JAX, with flax's layers and optax's losses and optimiser."""

from samefit.cell import MODES
from samefit.contract import Implementation
from samefit.solver import SOLVER_SWITCHES
from samefit.xla import xla_flags


def _switches(mode: str) -> dict[str, str]:
    return SOLVER_SWITCHES | {
        "XLA_FLAGS": xla_flags(mode),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # GPUs would otherwise use TF32.
        "JAX_DISABLE_JIT": "0",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
        "JAX_ENABLE_X64": "1",
    }


IMPLEMENTATION = Implementation(
    backend="samefit_jax.backend:JaxBackend",
    packages=("jax", "jaxlib", "flax", "optax"),
    summary="flax layers, optax losses and SGD",
    modes=MODES,
    gpu_requirement="jax[cuda13]",
    switches=_switches,
)
