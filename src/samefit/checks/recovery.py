"""Recovery: the true weights lie in the estimate's joint confidence region."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri, fdtri, stdtrit

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.reference.descent import Descent
from samefit.reference.symmetry import contrasts

NAME = "recovery"

_FALSE_ALARM_RATE = 1e-6  # So that chance never fails a run.
_NOISE_BATCHES = 100


def residual_freedom(hypothesis: Hypothesis, rows: int) -> float:
    """Of a numeric response's estimated variance. Classes have none to estimate."""
    if hypothesis.classes:
        return np.inf
    return max(1, rows * hypothesis.layers[-1].units - hypothesis.size)


def region_limit(weight_count: int, freedom: float) -> float:
    if freedom == np.inf:
        return float(chdtri(weight_count, _FALSE_ALARM_RATE))
    return weight_count * float(fdtri(weight_count, freedom, 1 - _FALSE_ALARM_RATE))


def interval_reach(hypothesis: Hypothesis, rows: int) -> float:
    """The standard errors on each side of a 95% interval."""
    return float(stdtrit(residual_freedom(hypothesis, rows), 0.975))


def sgd_noise(problem: Problem, weights: Array) -> Array:
    """The covariance that a recipe's own jitter around these weights adds to an estimate."""
    recipe = problem.recipe
    rates = np.full(len(weights), recipe.learning_rate / (1 - recipe.momentum))
    if recipe.is_adaptive:
        there = Descent(replace(problem, start=weights))
        batches = map(problem.rows_of, range(1, min(problem.steps, _NOISE_BATCHES) + 1))
        squares = [there.gradient(problem.x[rows], problem.y[rows]) ** 2 for rows in batches]
        rates /= np.sqrt(np.mean(squares, axis=0)) + recipe.epsilon
    change = contrasts(problem.hypothesis)
    return change * (rates / (2 * recipe.batch_size)) @ change.T


def check_recovery(estimate: Array, truth: Array, covariance: Array, freedom: float) -> Check:
    error = estimate - truth
    statistic = float(error @ np.linalg.solve(covariance, error))
    limit = region_limit(len(truth), freedom)
    detail = (
        f"the distance to the truth is χ² = {statistic:.3g} on {len(truth)} weights "
        f"(limit {limit:.3g})"
    )
    measured = {"chi_square": statistic, "largest_error": float(np.abs(error).max())}
    return within_limits(NAME, detail, measured, {"chi_square": limit})
