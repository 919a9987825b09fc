"""What the claims share."""

import numpy as np

from samefit.claim import Answer, Line
from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.problem import Problem

_POINTS = 30


def weight_gap(answer: Answer, classical: Array) -> dict[str, tuple[float, float]]:
    """In units of what the method leaves open: the optimum check's tolerance, or SGD's jitter."""
    gaps = np.abs(answer.estimate - classical.ravel()) / answer.slack
    return {"weight_gap_over_its_allowance": (gaps.max(), 1)}


def outputs(problem: Problem, answer: Answer, x: Array) -> Array:
    return network.outputs(problem.hypothesis, answer.path[-1].astype(float), x)


def grid_over(problem: Problem) -> Array:
    """Even steps along the first feature."""
    return np.linspace(problem.x[:, 0].min(), problem.x[:, 0].max(), _POINTS)


def binned(name: str, x: Array, y: Array, bins: int = _POINTS) -> Line:
    """The means in bins of equal count."""
    groups = np.array_split(x.argsort(), min(bins, len(x)))
    return Line.of(name, [x[it].mean() for it in groups], [y[it].mean() for it in groups], "points")
