"""statsmodels: the plain classical baseline."""

from samefit.contract import DefaultCell, Implementation

IMPLEMENTATION = Implementation(
    backend="samefit_statsmodels.backend:StatsmodelsBackend",
    packages=("statsmodels",),
    summary="GLM by IRLS, MNLogit, OLS, and damped reweighted least squares",
    methods=("mle",),
    parts=("linear", "tanh", "bernoulli", "categorical", "gaussian", "one-vs-rest"),
    devices=("cpu",),
    dtypes=("float64",),
    # On more rows, its time is mostly that of BLAS threads waiting for one another, which varies.
    default_cells=(DefaultCell("logistic", "GLM", {"method": "mle", "rows": 2000}),),
)
