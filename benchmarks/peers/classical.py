"""The classical solvers, each at the fastest settings whose answer passes samefit's checks."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import Logit, MNLogit
from threadpoolctl import ThreadpoolController

from samefit.checks.judge import Judge
from samefit.hypothesis import Array, pack

Sampler = Callable[[], float]

_TOLERANCES = 10.0 ** -np.arange(0, 12.5, 0.5)


def _scikit_learn(solver: str, x: Array, y: Array, tolerance: float) -> Array:
    model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000).fit(x, y)
    return pack([model.coef_.T, model.intercept_])


def _glum(solver: str, x: Array, y: Array, tolerance: float) -> Array:
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=0, solver=solver, gradient_tol=tolerance
    ).fit(x, y)
    return pack([model.coef_, [model.intercept_]])


def _statsmodels(method: str, design: Array, y: Array, tolerance: float) -> Array:
    multinomial = y.max() > 1
    stop = {"newton": {"tol": tolerance}, "bfgs": {"gtol": tolerance}}[method]
    model = (MNLogit if multinomial else Logit)(y, design, check_rank=False, hasconst=True)
    found = model.fit(method=method, maxiter=1000, disp=False, skip_hessian=True, **stop).params
    return np.pad(found, ((0, 0), (1, 0))).ravel() if multinomial else found


def contenders(judge: Judge, cores: int) -> Iterator[tuple[str, Sampler]]:
    """For each library, a function that times one verified fit at its best settings."""
    x, y = judge.problem.x, judge.problem.y
    libraries = {
        "scikit-learn": (_scikit_learn, x, ["lbfgs", "newton-cg", "newton-cholesky"]),
        "statsmodels": (_statsmodels, np.column_stack([x, np.ones(len(x))]), ["newton", "bfgs"]),
    }
    if judge.problem.hypothesis.likelihood == "bernoulli":
        libraries["glum"] = (_glum, x, ["irls-ls", "lbfgs"])
    controller = ThreadpoolController()

    def sample(fit: Callable[[], Array], threads: int) -> float:
        with controller.limit(limits=threads), warnings.catch_warnings(action="ignore"):
            began = time.perf_counter()
            weights = fit()
            seconds = time.perf_counter() - began
        return np.inf if judge.verdict(weights[None], refit=None).failure else seconds

    for library, (solve, features, solvers) in libraries.items():
        settings = {}
        for solver in solvers:
            fits = (partial(solve, solver, features, y, tolerance) for tolerance in _TOLERANCES)
            loosest = next((fit for fit in fits if sample(fit, 1) < np.inf), None)
            for layout, threads in product("CF", {1, cores}) if loosest else ():
                tolerance = loosest.args[-1]
                fit = partial(solve, solver, np.asarray(features, order=layout), y, tolerance)
                described = f"tol {tolerance:.0e}, {layout} order, threads: {threads}"
                settings[f"{library} {solver} ({described})"] = partial(sample, fit, threads)
        best = min(settings, key=lambda name: min(settings[name]() for _ in range(3)))
        yield best, settings[best]
