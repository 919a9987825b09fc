"""Plain SGD in NumPy. The harness imports this module, so it must not import the framework."""

from samefit.contract import Implementation

IMPLEMENTATION = Implementation(
    backend="samefit_numpy.backend:NumpyBackend",
    packages=("numpy",),
    summary="backpropagation in NumPy",
    methods=("sgd",),
    devices=("cpu",),
)
