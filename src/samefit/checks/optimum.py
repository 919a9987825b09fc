"""Optimum: the reference's Newton step at the returned weights is a sliver of a standard error.

This is a certificate. It needs no second solver, and trusts nothing that the first one reports.
"""

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.reference.optimum import newton_step
from samefit.study import Data

NAME = "optimum"

TOLERANCE = {"float32": 0.01, "float64": 0.001}  # Standard errors.
_POSTERIOR_TOLERANCE = 0.25  # Five Monte Carlo errors, at the least ESS that passes.


def tolerance_of(method: str, dtype: str) -> float:
    """How many standard errors a right estimate may be off by."""
    return _POSTERIOR_TOLERANCE if method == "bayes" else TOLERANCE.get(dtype, 0)


def check_optimum(hypothesis: Hypothesis, weights: Array, data: Data) -> Check:
    remaining = newton_step(hypothesis, weights, data)
    if remaining is None:
        return Check(NAME, "failed", "the information matrix is singular at these weights")
    return check_step(*remaining, weights.dtype.name)


def check_step(step: Array, covariance: Array, dtype: str) -> Check:
    distance = float(np.max(np.abs(step) / np.sqrt(covariance.diagonal())))
    limit = TOLERANCE[dtype]
    detail = f"a Newton step still moves a weight by {distance:.2g} standard errors (limit {limit})"
    return within_limits(NAME, detail, {"step": distance}, {"step": limit})
