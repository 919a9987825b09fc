"""Summarise the data and the fits, for the report's charts.

These summaries are stored with a run, so that it can be reported on where its study is not
installed. Bins hold equal counts of rows, in order of the first feature.
"""

from typing import Any

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.problem import Problem
from samefit.records.run import Bins, Diagnostics, Threshold
from samefit.study import Scaling

RATE_BINS, CURVE_BINS = 70, 50
# If class 1 has less than this share of the rows, the fit is scored at each of these thresholds.
_RARE, _THRESHOLDS = 0.2, (1.0, 0.5, 0.2, 0.1, 0.03)


def observed_rates(problem: Problem, bins: int, scaling: Scaling | None) -> Bins | None:
    """Return each bin's mean first feature and count of each class, or None without classes."""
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
    """Return the mean fitted probability of each class but the first, in `CURVE_BINS` bins."""
    return _rounded(
        [
            network.predictions(problem.hypothesis, weights, problem.x[rows])[1:].mean(axis=1)
            for rows in _bins(problem, CURVE_BINS)
        ]
    )


def mean_loss(problem: Problem, weights: Array) -> float:
    """Return the mean loss over the problem's rows, without any penalty."""
    deviance = network.deviance(problem.hypothesis, weights, problem.data)
    return deviance / (2 * len(problem.y))


def describe_fit(problem: Problem, path: Array) -> Diagnostics | None:
    """Summarise a fit for the report, or return None if its final weights are not finite.

    The result's `loss_by_epoch` begins at the starting weights, and is empty for `mle`.
    """
    if not np.isfinite(path[-1]).all():
        return None
    path = path.astype(np.float64)
    epochs = [problem.start, *path] if len(problem.order) else []
    with np.errstate(all="ignore"):  # A wrong answer may overflow.
        losses = [mean_loss(problem, weights) for weights in epochs]
        if not problem.hypothesis.classes:
            return Diagnostics(losses)
        return Diagnostics(
            losses,
            fitted_curve(problem, path[-1]),
            network.confusion(problem.hypothesis, path[-1], problem.data).tolist(),
            _thresholds(problem, path[-1]),
        )


def _thresholds(problem: Problem, weights: Array) -> list[Threshold]:
    """Return the accuracy, recall and precision at several thresholds, if class 1 is rare.

    Accuracy alone misleads there, and what matters is the choice of threshold.
    """
    positive = problem.y == 1
    if problem.hypothesis.likelihood != "bernoulli" or not 0 < positive.mean() < _RARE:
        return []
    chances = network.predictions(problem.hypothesis, weights, problem.x)[1]
    return [
        Threshold(
            threshold,
            accuracy=float(np.mean(predicted == positive)),
            recall=float(predicted[positive].mean()),
            precision=float(positive[predicted].sum() / max(1, predicted.sum())),
        )
        for threshold in _THRESHOLDS
        for predicted in [chances > threshold]
    ]


def _bins(problem: Problem, count: int) -> list[Array]:
    """Return the row numbers in each bin."""
    return np.array_split(np.argsort(problem.x[:, 0]), min(count, len(problem.y)))


def _rounded(values: list[Any]) -> list[Any]:
    return np.round(values, 5).tolist()
