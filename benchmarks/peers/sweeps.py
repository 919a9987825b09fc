"""A 1,000-seed sweep, with its data and checks, against a joblib loop of statsmodels' GLM."""

import os
import time
from collections.abc import Iterator
from unittest import mock

import numpy as np
from joblib import Parallel, delayed
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

import samefit
from benchmarks.peers.rounds import interleave, ratio_rows
from samefit.engine.machine import usable_cores
from samefit.jobs.sweep.dispatch import LANE_SWITCHES
from samefit_data.binary import LOGISTIC

_SEEDS, _TARGET = 1000, 5


def _glm(seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    [(x, y)] = LOGISTIC.draw(seed, (rows,))
    fit = GLM(y, np.column_stack([np.ones(rows), x]), family=Binomial(), hasconst=True).fit(
        tol=1e-3
    )
    return fit.params, fit.bse


def compare(seed: int | None, rows: int | None) -> Iterator[list[str]]:
    first, rows, means = seed or 1, rows or 100_000, []

    def ours() -> float:
        began = time.perf_counter()
        found = samefit.sweep(
            "logistic",
            seeds=_SEEDS,
            seed=first,
            rows=rows,
            impl="jax",
            method="mle",
            device="cpu",
            out=None,
        )
        means.append(found.cells[0].estimate)
        return np.inf if found.exit_status else time.perf_counter() - began

    def theirs() -> float:
        began = time.perf_counter()
        with mock.patch.dict(os.environ, LANE_SWITCHES):  # It gains by them as much as we do.
            fits = Parallel(usable_cores())(delayed(_glm)(first + it, rows) for it in range(_SEEDS))
        seconds = time.perf_counter() - began
        estimate, error = np.mean(fits, axis=0)
        return seconds if (np.abs(estimate - means[-1]) < 0.001 * error).all() else np.inf

    samplers = {"samefit.sweep, jax": ours, "joblib, statsmodels GLM (tol 1e-3)": theirs}
    for row in ratio_rows(interleave(samplers, rounds=1), *([it] for it in samplers), _TARGET):
        yield [f"{_SEEDS:,} seeds of logistic", f"{rows:,}", *row]
