"""What the report draws of the data and the fits.

These summaries are stored with a run, so that it can be reported on where its study is not
installed. Bins hold equal counts of rows, in order of the first feature.
"""

from typing import Any

import numpy as np

from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.reference import network
from samefit.study import Data

RATE_BINS, CURVE_BINS = 70, 50


def observed_rates(problem: Problem, bins: int) -> dict[str, Any]:
    """For each bin, its mean first feature and its count of each class."""
    groups = _bins(problem, bins)
    classes = problem.hypothesis.classes
    return {
        "x": _rounded([problem.x[rows, 0].mean() for rows in groups]),
        "counts": [np.bincount(problem.y[rows], minlength=classes).tolist() for rows in groups],
    }


def fitted_curve(problem: Problem, weights: Array) -> list[list[float]]:
    """For each of CURVE_BINS bins, the mean fitted probability of each class after the first."""
    return _rounded(
        [
            network.probabilities(problem.hypothesis, weights, problem.x[rows])[1:].mean(axis=1)
            for rows in _bins(problem, CURVE_BINS)
        ]
    )


def mean_loss(problem: Problem, weights: Array) -> float:
    deviance = network.deviance(problem.hypothesis, weights, Data(problem.x, problem.y))
    return deviance / (2 * len(problem.y))


def describe_fit(problem: Problem, path: Array) -> dict[str, Any] | None:
    """`loss_by_epoch` begins with the starting weights, and is empty for `mle`."""
    if not np.isfinite(path).all():
        return None
    path = path.astype(np.float64)
    epochs = [problem.start, *path] if len(problem.order) else []
    data = Data(problem.x, problem.y)
    with np.errstate(all="ignore"):  # A wrong answer may overflow.
        return {
            "loss_by_epoch": [mean_loss(problem, weights) for weights in epochs],
            "curve": fitted_curve(problem, path[-1]),
            "confusion": network.confusion(problem.hypothesis, path[-1], data).tolist(),
        }


def _bins(problem: Problem, count: int) -> list[Array]:
    return np.array_split(np.argsort(problem.x[:, 0]), min(count, len(problem.y)))


def _rounded(values: list[Any]) -> list[Any]:
    return np.round(values, 5).tolist()
