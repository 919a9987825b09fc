"""statsmodels: the plain classical baseline."""

from samefit.contract import Implementation

IMPLEMENTATION = Implementation(
    backend="samefit_statsmodels.backend:StatsmodelsBackend",
    packages=("statsmodels",),
    summary="GLM by IRLS, MNLogit, and damped reweighted least squares",
    methods=("mle",),
    devices=("cpu",),
    dtypes=("float64",),
)
