"""Keras 3, on each of its back ends, from one model definition."""

from dataclasses import replace

from samefit.cell import CHOICES, EVERY_MODE, MODES, OPTIMIZERS
from samefit.contract import CudaBuild, Implementation
from samefit.hypothesis import EVERY_PART
from samefit.solver import SOLVER_SWITCHES
from samefit.xla import xla_flags
from samefit_runtime import on_jax, on_torch
from samefit_runtime.networks import default_cell, with_networks


def _switches(backend: str) -> dict[str, str]:
    return SOLVER_SWITCHES | {
        "KERAS_BACKEND": backend,
        "KERAS_X64_MODE": "explicit_x64",
        # Keras may import TensorFlow under any back end.
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }


_ON_TENSORFLOW = Implementation(
    backend="samefit_keras.on_tensorflow.backend:KerasBackend",
    packages=("keras", "tensorflow"),
    summary="Keras layers, losses and optimisers, on TensorFlow",
    modes=EVERY_MODE,
    choices=CHOICES,
    optimizers=OPTIMIZERS,
    has_l2=True,
    parts=EVERY_PART,
    epsilon_places={"adam": "uncorrected", "rmsprop": "inside"},
    gpu_requirement=(CudaBuild("tensorflow[and-cuda]>=2.22", 12),),
    switches=lambda setup: _switches("tensorflow") | {"XLA_FLAGS": xla_flags(setup)},
    default_cells=(
        default_cell("convnet"),
        default_cell("transformer", "jit_compile", mode="compiled"),
        default_cell("mlp", "model.fit, RMSprop", steps=1),
    ),
)

_ON_JAX = replace(
    _ON_TENSORFLOW,
    backend="samefit_keras.on_jax:KerasOnJax",
    packages=("keras", "jax", "jaxlib"),
    summary="the same Keras model, on JAX",
    runs_by_default=False,
    gpu_requirement=on_jax.GPU_REQUIREMENT,
    switches=lambda setup: _switches("jax") | on_jax.jax_switches(setup),
    batches_seeds=on_jax.batches_seeds,
)

_ON_TORCH = replace(
    _ON_TENSORFLOW,
    backend="samefit_keras.on_torch:KerasOnTorch",
    packages=("keras", "torch"),
    summary="the same Keras model, on PyTorch",
    modes=MODES,  # Under `jit_compile`, a second `model.fit` compiles again.
    runs_by_default=False,
    gpu_requirement=on_torch.GPU_REQUIREMENT,
    switches=lambda setup: (
        _switches("torch")
        | on_torch.torch_switches(setup)
        | {"KERAS_TORCH_DEVICE": "cuda" if setup.on_gpu else "cpu"}
    ),
)

_NETWORKS = "samefit_keras.networks"
IMPLEMENTATION = with_networks(_ON_TENSORFLOW, _NETWORKS, KERAS_BACKEND="tensorflow")
ON_JAX = with_networks(_ON_JAX, _NETWORKS, KERAS_BACKEND="jax")
ON_TORCH = with_networks(_ON_TORCH, _NETWORKS, KERAS_BACKEND="torch")
