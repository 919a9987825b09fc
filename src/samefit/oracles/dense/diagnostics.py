"""What the report draws of the data and the fits.

These summaries are stored with a run, so that it can be reported on where its study is not
installed. Bins hold equal counts of rows, in order of the first feature.
"""

from typing import Any

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.problem import Problem
from samefit.records.run import Bins, Diagnostics, Threshold
from samefit.study import Data, Scaling

RATE_BINS, CURVE_BINS = 70, 50
_RARE, _THRESHOLDS = 0.2, (1.0, 0.5, 0.2, 0.1, 0.03)


def observed_rates(problem: Problem, bins: int, scaling: Scaling | None) -> Bins | None:
    """For each bin, its mean first feature and its count of each class, if there are classes."""
    if not problem.hypothesis.classes:
        return None
    centre, scale = (scaling.centres[0], scaling.scales[0]) if scaling else (0, 1)
    groups = _bins(problem, bins)
    classes = problem.hypothesis.classes
    return Bins(
        _rounded([centre + scale * problem.x[rows, 0].mean() for rows in groups]),
        [np.bincount(problem.y[rows], minlength=classes).tolist() for rows in groups],
    )


def fitted_curve(problem: Problem, weights: Array) -> list[list[float]]:
    """For each of CURVE_BINS bins, the mean fitted probability of each class after the first."""
    return _rounded(
        [
            network.predictions(problem.hypothesis, weights, problem.x[rows])[1:].mean(axis=1)
            for rows in _bins(problem, CURVE_BINS)
        ]
    )


def mean_loss(problem: Problem, weights: Array) -> float:
    deviance = network.deviance(problem.hypothesis, weights, Data(problem.x, problem.y))
    return deviance / (2 * len(problem.y))


def describe_fit(problem: Problem, path: Array) -> Diagnostics | None:
    """`loss_by_epoch` begins with the starting weights, and is empty for `mle`."""
    if not np.isfinite(path[-1]).all():
        return None
    path = path.astype(np.float64)
    epochs = [problem.start, *path] if len(problem.order) else []
    data = Data(problem.x, problem.y)
    with np.errstate(all="ignore"):  # A wrong answer may overflow.
        losses = [mean_loss(problem, weights) for weights in epochs]
        if not problem.hypothesis.classes:
            return Diagnostics(losses)
        return Diagnostics(
            losses,
            fitted_curve(problem, path[-1]),
            network.confusion(problem.hypothesis, path[-1], data).tolist(),
            _thresholds(problem, path[-1]),
        )


def _thresholds(problem: Problem, weights: Array) -> list[Threshold]:
    """Where class 1 is rare, accuracy misleads, and what matters is the threshold."""
    positive = problem.y == 1
    if problem.hypothesis.likelihood != "bernoulli" or not 0 < positive.mean() < _RARE:
        return []
    chances = network.predictions(problem.hypothesis, weights, problem.x)[1]
    return [
        Threshold(
            threshold,
            accuracy=float(np.mean(called == positive)),
            recall=float(called[positive].mean()),
            precision=float(positive[called].sum() / max(1, called.sum())),
        )
        for threshold in _THRESHOLDS
        for called in [chances > threshold]
    ]


def _bins(problem: Problem, count: int) -> list[Array]:
    return np.array_split(np.argsort(problem.x[:, 0]), min(count, len(problem.y)))


def _rounded(values: list[Any]) -> list[Any]:
    return np.round(values, 5).tolist()
