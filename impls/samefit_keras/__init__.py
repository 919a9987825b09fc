"""Keras 3 on TensorFlow."""

from samefit.cell import MODES
from samefit.contract import Implementation
from samefit.solver import SOLVER_SWITCHES
from samefit.xla import xla_flags


def _switches(mode: str) -> dict[str, str]:
    return SOLVER_SWITCHES | {
        "KERAS_BACKEND": "tensorflow",
        "XLA_FLAGS": xla_flags(mode),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }


IMPLEMENTATION = Implementation(
    backend="samefit_keras.backend:KerasBackend",
    packages=("keras", "tensorflow"),
    summary="Keras layers, losses and SGD, on TensorFlow",
    modes=MODES,
    gpu_requirement="tensorflow[and-cuda]",
    switches=_switches,
)
