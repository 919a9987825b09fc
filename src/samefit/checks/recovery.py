"""Recovery: the true weights lie in the estimate's joint confidence region."""

import numpy as np
from scipy.special import chdtri

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.reference.symmetry import contrasts
from samefit.study import Recipe

NAME = "recovery"

_FALSE_ALARM_RATE = 1e-6  # So that chance never fails a run.


def region_limit(weight_count: int) -> float:
    return float(chdtri(weight_count, _FALSE_ALARM_RATE))


def sgd_noise(hypothesis: Hypothesis, recipe: Recipe) -> Array:
    """The covariance that plain SGD's own jitter adds to an estimate."""
    change = contrasts(hypothesis)
    return recipe.learning_rate / (2 * recipe.batch_size) * change @ change.T


def check_recovery(estimate: Array, truth: Array, covariance: Array) -> Check:
    error = estimate - truth
    statistic = float(error @ np.linalg.solve(covariance, error))
    limit = region_limit(len(truth))
    detail = (
        f"the distance to the truth is χ² = {statistic:.3g} on {len(truth)} weights "
        f"(limit {limit:.3g})"
    )
    measured = {"chi_square": statistic, "largest_error": float(np.abs(error).max())}
    return within_limits(NAME, detail, measured, {"chi_square": limit})
