"""Check a fit's final weights.

optimum: The reference's Newton step from them is a tiny fraction of a standard error. This needs no
    second solver, and trusts nothing that the first one reports.
recovery: The true weights lie in the estimate's joint confidence region.
equivalence: On test rows that no fit has seen, they predict as the reference's weights do.
claim: They equal the classical model that their study names.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, fdtri, stdtrit

from samefit.claim import Answer, Claim
from samefit.hypothesis import Array, Hypothesis
from samefit.oracles.dense.checks.allowance import DRIFT_FACTOR
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import Descent
from samefit.oracles.dense.reference.optimum import newton_step
from samefit.oracles.dense.reference.symmetry import contrasts
from samefit.problem import Problem
from samefit.records.run import Check, within_limits
from samefit.study import Data

OPTIMUM = "optimum"

OPTIMUM_TOLERANCE = {"float32": 0.01, "float64": 0.001}  # In standard errors.


def check_optimum(hypothesis: Hypothesis, weights: Array, data: Data) -> Check:
    """Check that the weights are at a maximum of the likelihood, to their dtype's tolerance."""
    remaining = newton_step(hypothesis, weights, data)
    if remaining is None:
        return Check(OPTIMUM, "failed", "the information matrix is singular at these weights")
    return check_step(*remaining, weights.dtype.name)


def check_step(step: Array, covariance: Array, dtype: str) -> Check:
    """Check that a Newton step moves no weight by more than `OPTIMUM_TOLERANCE` allows."""
    distance = float(np.max(np.abs(step) / np.sqrt(covariance.diagonal())))
    limit = OPTIMUM_TOLERANCE[dtype]
    detail = f"a Newton step still moves a weight by {distance:.2g} standard errors (limit {limit})"
    return within_limits(OPTIMUM, detail, {"step": distance}, {"step": limit})


RECOVERY = "recovery"

_FALSE_ALARM_RATE = 1e-6  # So that chance never fails a run.
_NOISE_BATCHES = 100  # How many batches are used to estimate the gradient's root mean square.


def residual_freedom(hypothesis: Hypothesis, rows: int) -> float:
    """Return the degrees of freedom of a numeric response's estimated variance.

    With classes there is no variance to estimate, so they are infinite.
    """
    if hypothesis.classes:
        return np.inf
    return max(1, rows * hypothesis.layers[-1].units - hypothesis.size)


def region_limit(weight_count: int, freedom: float) -> float:
    """Return the largest squared Mahalanobis distance inside the joint confidence region.

    It comes from the χ² distribution, or from the F distribution if the variance is estimated.
    """
    if freedom == np.inf:
        return float(chdtri(weight_count, _FALSE_ALARM_RATE))
    return weight_count * float(fdtri(weight_count, freedom, 1 - _FALSE_ALARM_RATE))


def interval_reach(hypothesis: Hypothesis, rows: int) -> float:
    """Return the half-width of a 95% confidence interval, in standard errors."""
    return float(stdtrit(residual_freedom(hypothesis, rows), 0.975))


def sgd_noise(problem: Problem, weights: Array) -> Array:
    """Return the covariance that SGD's own noise around these weights adds to an estimate."""
    recipe = problem.recipe
    rates = np.full(len(weights), recipe.learning_rate / (1 - recipe.momentum))
    if recipe.is_adaptive:
        descent = Descent(replace(problem, start=weights))
        batches = map(problem.rows_of, range(1, min(problem.steps, _NOISE_BATCHES) + 1))
        squares = [descent.gradient(problem.x[rows], problem.y[rows]) ** 2 for rows in batches]
        rates /= np.sqrt(np.mean(squares, axis=0)) + recipe.epsilon
    change = contrasts(problem.hypothesis)
    return change * (rates / (2 * recipe.batch_size)) @ change.T


def check_recovery(estimate: Array, truth: Array, covariance: Array, freedom: float) -> Check:
    """Check that the true weights lie in the estimate's joint confidence region."""
    error = estimate - truth
    statistic = float(error @ np.linalg.solve(covariance, error))
    limit = region_limit(len(truth), freedom)
    detail = (
        f"the distance to the truth is χ² = {statistic:.3g} on {len(truth)} weights "
        f"(limit {limit:.3g})"
    )
    measured = {"chi_square": statistic, "largest_error": float(np.abs(error).max())}
    return within_limits(RECOVERY, detail, measured, {"chi_square": limit})


EQUIVALENCE = "equivalence"

# Below the sampling error of a fit on 100,000 rows, which moves probabilities by about 0.003.
MARGIN = 0.001
_TF32_MARGIN = 0.005  # TF32's own rounding can use up the whole of the usual margin.


def margin_for(*, tf32: bool) -> float:
    """Return the margin of the equivalence check, for products in TF32 or at full precision."""
    return _TF32_MARGIN if tf32 else MARGIN


class Predictions:
    """The predictions that some weights make on some rows, with their accuracy and deviance."""

    def __init__(self, hypothesis: Hypothesis, weights: Array, data: Data) -> None:
        self.rows = len(data.y)
        self.values = network.predictions(hypothesis, weights, data.x)
        self.accuracy = network.accuracy(hypothesis, weights, data)
        self.deviance = network.deviance(hypothesis, weights, data)


def check_equivalence(
    ours: Predictions, expected: Predictions, margin: float, rounded: Sequence[Predictions] = ()
) -> Check:
    """Check that a fit's predictions, accuracy and deviance are within `margin` of the expected.

    `rounded` holds the predictions of the reference's replays with rounding. Their own gaps can
    raise the limits.
    """
    gaps, limits = _gaps(ours, expected), {}
    for name in gaps:
        drifts = (DRIFT_FACTOR * _gaps(each, expected)[name] for each in rounded)
        limits[name] = max([margin, *drifts])
    if "accuracy" in gaps and rounded:
        # Rounding decides a row's class if its two highest probabilities are within twice the gap.
        second, first = np.sort(expected.values, axis=0)[-2:]
        limits["accuracy"] += float(np.mean(first - second <= 2 * gaps["probability"]))
    listed = ", ".join(f"{name.replace('_', ' ')} {gap:.2g}" for name, gap in gaps.items())
    limit = " and ".join(dict.fromkeys(f"{each:.2g}" for each in limits.values()))
    detail = f"gaps to the reference on {ours.rows:,} test rows: {listed} (limit {limit})"
    return within_limits(EQUIVALENCE, detail, gaps, limits)


def _gaps(ours: Predictions, expected: Predictions) -> dict[str, float]:
    largest = float(np.abs(ours.values - expected.values).max())
    if ours.accuracy is None or expected.accuracy is None:
        gaps = {"prediction": largest}
    else:
        gaps = {"probability": largest, "accuracy": abs(ours.accuracy - expected.accuracy)}
    return gaps | {"relative_deviance": float(abs(np.divide(ours.deviance, expected.deviance) - 1))}


CLAIM = "claim"


def check_claim(claim: Claim, answer: Answer) -> Check:
    """Check each figure that a study's claim measures against its limit."""
    found = claim.measure(answer)
    if not found:
        return Check(
            CLAIM, "skipped", "it cannot be tested on these rows, recipe or implementation"
        )
    detail = ", ".join(
        f"{name.replace('_', ' ')} {value:.2g} (limit {limit:.2g})"
        for name, (value, limit) in found.items()
    )
    measured = {name: float(value) for name, (value, _) in found.items()}
    limits = {name: float(limit) for name, (_, limit) in found.items()}
    return within_limits(CLAIM, detail, measured, limits)
