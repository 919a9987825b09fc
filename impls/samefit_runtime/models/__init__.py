"""A user's own model in each framework.

`of_*.py` lays a model's state open, as `samefit.worker.models.Model` describes. `*_twin.py`
computes its operations in float64, as `samefit.worker.rounding` describes.
"""

import sys


def framework_sees_gpu() -> bool:
    """Return whether the framework that has been imported, or Keras's back end, has a GPU."""
    modules = sys.modules
    if "keras" in modules:
        name = modules["keras"].backend.backend()
    else:
        name = "torch" if "torch" in modules else "jax"
    if name == "tensorflow":
        return bool(modules[name].config.list_physical_devices("GPU"))
    if name == "torch":
        return modules[name].cuda.is_available()
    return modules[name].default_backend() == "gpu"
