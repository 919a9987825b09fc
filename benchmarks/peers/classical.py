"""The classical solvers, each at the fastest settings whose answer passes samefit's checks."""

import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import Logit, MNLogit
from threadpoolctl import ThreadpoolController

from benchmarks.peers.rounds import Sampler
from samefit.hypothesis import Array, pack
from samefit.oracles.dense.oracle import DenseOracle
from samefit.study import Study

# Before any thread pools are listed. A GPU host may lack it.
glum = import_module("glum") if find_spec("glum") else None

Solve = partial[Array]
# A solver, its tolerance, the memory layout and the threads.
Settings = tuple[Solve, float, str, int]

_PILOT_ROWS = 100_000
# On more rows, a library that was this many times slower on the pilot would only cost minutes.
_MOST_ROWS_FOR_EVERY_LIBRARY, _HOPELESS_RATIO = 1_000_000, 3
_TOLERANCES = 10.0 ** -np.arange(0, 12.5, 0.5)


def _scikit_learn(solver: str, x: Array, y: Array, tolerance: float) -> Array:
    model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000).fit(x, y)
    return pack([model.coef_.T, model.intercept_])


def _glum(solver: str, x: Array, y: Array, tolerance: float) -> Array:
    model = glum.GeneralizedLinearRegressor(
        family="binomial", alpha=0, solver=solver, gradient_tol=tolerance
    ).fit(x, y)
    return pack([model.coef_, [model.intercept_]])


def _statsmodels(method: str, design: Array, y: Array, tolerance: float) -> Array:
    multinomial = y.max() > 1
    stop = {"newton": {"tol": tolerance}, "bfgs": {"gtol": tolerance}}[method]
    model = (MNLogit if multinomial else Logit)(y, design, check_rank=False, hasconst=True)
    found = model.fit(method=method, maxiter=1000, disp=False, skip_hessian=True, **stop).params
    return np.pad(found, ((0, 0), (1, 0))).ravel() if multinomial else found


class _Bench:
    """Times any library on one judge's problem. A wrong answer takes for ever."""

    def __init__(self, oracle: DenseOracle) -> None:
        self._oracle, self._controller = oracle, ThreadpoolController()
        self._verdicts: dict[bytes, bool] = {}

    def sampler(self, solve: Solve, tolerance: float, layout: str, threads: int) -> Sampler:
        x, y = self._oracle.problem.x, self._oracle.problem.y
        if solve.func is _statsmodels:
            x = np.column_stack([x, np.ones(len(x))])
        x = np.asarray(x, order=layout)

        def sample() -> float:
            with self._controller.limit(limits=threads), warnings.catch_warnings(action="ignore"):
                began = time.perf_counter()
                weights = solve(x, y, tolerance)
                seconds = time.perf_counter() - began
            return seconds if self._is_right(weights) else np.inf

        return sample

    def loosest(self, solve: Solve, tolerances: Array, threads: int) -> float | None:
        passes = (it for it in tolerances if self.sampler(solve, it, "C", threads)() < np.inf)
        return next(passes, None)

    def fastest(
        self, solvers: dict[Solve, float], cores: int, tries: int, layouts: str = "CF"
    ) -> Settings:
        options = product(solvers.items(), layouts, {1, cores})

        def best_time(settings: Settings) -> float:
            sample = self.sampler(*settings)
            return min(sample() for _ in range(tries))

        return min(((*solver, *rest) for solver, *rest in options), key=best_time)

    def _is_right(self, weights: Array) -> bool:
        if weights.tobytes() not in self._verdicts:
            verdict = self._oracle.check(weights[None], refit=None)
            self._verdicts[weights.tobytes()] = not verdict.failure
        return self._verdicts[weights.tobytes()]


def contenders(
    study: Study, oracle: DenseOracle, seed: int, cores: int
) -> Iterator[tuple[str, Sampler]]:
    """For each library, a function that times one verified fit at its best settings.

    Its solver is chosen on a pilot problem, which may have fewer rows, and the rest on all.
    """
    pilot = oracle
    if len(oracle.problem.y) > 2 * _PILOT_ROWS:
        pilot = DenseOracle(study, "mle", seed=seed, rows=_PILOT_ROWS)
    libraries = {
        "scikit-learn": (_scikit_learn, ["lbfgs", "newton-cg", "newton-cholesky"]),
        "statsmodels": (_statsmodels, ["newton", "bfgs"]),
    }
    if oracle.problem.hypothesis.likelihood == "bernoulli":
        libraries["glum"] = (_glum, ["irls-ls", "lbfgs"])
        if not glum:
            print("glum is not installed, so it is not among the peers", file=sys.stderr)
            del libraries["glum"]
    bench, trial = _Bench(oracle), _Bench(pilot)
    chosen = {}
    for library, (function, names) in libraries.items():
        solvers = [partial(function, name) for name in names]
        usable = {it: tol for it in solvers if (tol := trial.loosest(it, _TOLERANCES, 1))}
        chosen[library] = trial.fastest(usable, cores, tries=3)
    if len(oracle.problem.y) > _MOST_ROWS_FOR_EVERY_LIBRARY:
        seconds = {name: min(trial.sampler(*it)() for _ in range(3)) for name, it in chosen.items()}
        limit = _HOPELESS_RATIO * min(seconds.values())
        chosen = {name: settings for name, settings in chosen.items() if seconds[name] <= limit}
    for library, settings in chosen.items():
        if pilot is not oracle:
            solve, tolerance, layout, _ = settings
            is_large = len(oracle.problem.y) > _MOST_ROWS_FOR_EVERY_LIBRARY
            tolerance = bench.loosest(solve, _TOLERANCES[tolerance >= _TOLERANCES], cores)
            settings = bench.fastest(
                {solve: tolerance}, cores, tries=1, layouts=layout if is_large else "CF"
            )
        solve, tolerance, layout, threads = settings
        described = f"tol {tolerance:.0e}, {layout} order, threads: {threads}"
        yield f"{library} {solve.args[0]} ({described})", bench.sampler(*settings)
