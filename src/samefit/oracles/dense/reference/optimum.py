"""Find the maximum-likelihood weights, and measure how far other weights are from them."""

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array, Hypothesis
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.symmetry import canonical, estimate_of, weights_of
from samefit.solver import Expansion, damped_newton
from samefit.study import Data

_TOLERANCE = 1e-5  # In standard errors. The solver takes one more full step after meeting it.
_MAX_CONDITION = 1e12  # An information matrix with a larger condition number counts as singular.
_MAX_RELATIVE_STEP = 1e-4  # The Newton step that may remain, relative to the largest weight.


def covariance(hypothesis: Hypothesis, weights: Array, data: Data) -> Array | None:
    """Return the estimate's covariance at these weights, or None if the data leave it undefined."""
    information = network.information(hypothesis, canonical(hypothesis, weights), data)
    scale = np.sqrt(information.diagonal())
    if not (np.isfinite(information).all() and (scale > 1e-100).all()):
        return None
    # Scale to a unit diagonal, so that a feature's units do not count as ill conditioning.
    scales = np.outer(scale, scale)
    if np.linalg.cond(information / scales) > _MAX_CONDITION:
        return None
    return (
        np.linalg.inv(information / scales) / scales * network.dispersion(hypothesis, weights, data)
    )


def newton_step(hypothesis: Hypothesis, weights: Array, data: Data) -> tuple[Array, Array] | None:
    """Return the Newton step from these weights and the estimate's covariance.

    Returns None if there is no covariance.
    """
    spread = covariance(hypothesis, weights, data)
    if spread is None:
        return None
    gradient = network.gradient(hypothesis, canonical(hypothesis, weights), data)
    step = -spread @ gradient[hypothesis.identified] / network.dispersion(hypothesis, weights, data)
    return step, spread


def fisher_scoring(hypothesis: Hypothesis, start: Array, data: Data) -> Array | None:
    """Return the packed weights at the optimum, or None if the likelihood has no finite maximum.

    Raises CellError if the solver does not converge.
    """
    rows = len(data.y)

    def expand(estimate: Array) -> Expansion:
        weights = weights_of(hypothesis, estimate)
        deviance = network.deviance(hypothesis, weights, data)
        gradient = network.gradient(hypothesis, weights, data)[hypothesis.identified]
        information = network.information(hypothesis, weights, data)
        return Expansion(deviance / (2 * rows), gradient / rows, information / rows)

    estimate, _ = damped_newton(
        expand,
        estimate_of(hypothesis, start),
        rows=rows,
        tolerance=_TOLERANCE,
        rounding=float(np.finfo(np.float64).eps),
    )
    weights = canonical(hypothesis, weights_of(hypothesis, estimate))
    remaining = newton_step(hypothesis, weights, data)
    if remaining is None:
        return None
    step, spread = remaining
    scale = np.abs(estimate).max(initial=1)
    # A small step is not enough: at huge weights, every residual rounds to zero, and the step too.
    if np.abs(step).max() <= _MAX_RELATIVE_STEP * scale:
        return weights if spread.diagonal().max() < _MAX_CONDITION * scale**2 else None
    # When the weights are heading for infinity, their standard errors grow even faster.
    if spread.diagonal().max() > scale**2:
        return None
    raise CellError("the reference did not converge, so there is nothing to judge by")
