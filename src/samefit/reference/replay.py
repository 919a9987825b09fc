"""Replay a problem's SGD steps."""

from dataclasses import replace

import numpy as np

from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.reference.network import block_gradient


def replay(problem: Problem, *, rounding: float = 0.0, seed: int = 0) -> Array:
    """The packed weights after each epoch.

    With `rounding`, each step ends with a random relative error of up to that size, as it would in
    a dtype of that precision. This shows how far honest rounding can move this particular fit.
    """
    hypothesis, recipe = problem.hypothesis, problem.recipe
    random = np.random.default_rng(seed)
    weights = problem.start.astype(np.float64)
    arrays = hypothesis.unpack(weights)
    path = np.empty((len(problem.order), hypothesis.size))
    for epoch, rows in enumerate(problem.order):
        x, y = problem.x.take(rows, axis=0), problem.y.take(rows)
        for first in range(0, len(rows), recipe.batch_size):
            batch = slice(first, first + recipe.batch_size)
            labels = y[batch]
            summed = block_gradient(hypothesis, arrays, x[batch], labels)
            weights -= recipe.learning_rate / len(labels) * summed
            if rounding:
                weights += weights * random.uniform(-rounding, rounding, len(weights))
        path[epoch] = weights
    return path


def replay_each_epoch(problem: Problem, path: Array) -> Array:
    """Replay every epoch from where `path` began it, so that no gap is carried into the next."""
    starts = [problem.start, *path[:-1]]
    return np.concatenate(
        [
            replay(replace(problem, start=start, order=rows[None]))
            for start, rows in zip(starts, problem.order, strict=True)
        ]
    )
