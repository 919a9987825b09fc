"""The reference's own maximum-likelihood fit, and its measure of the distance to one."""

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array, Hypothesis
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.symmetry import canonical, estimate_of, weights_of
from samefit.solver import Expansion, damped_newton
from samefit.study import Data

_TOLERANCE = 1e-5  # Standard errors; one more full step follows.
_MAX_CONDITION = 1e12
_MAX_RELATIVE_STEP = 1e-4


def covariance(hypothesis: Hypothesis, weights: Array, data: Data) -> Array | None:
    """The estimate's covariance at these weights, or None where the data do not determine it."""
    information = network.information(hypothesis, canonical(hypothesis, weights), data)
    scale = np.sqrt(information.diagonal())
    if not (np.isfinite(information).all() and (scale > 1e-100).all()):
        return None
    # Unit diagonal, so that the scale of a feature does not count as ill conditioning.
    scales = np.outer(scale, scale)
    if np.linalg.cond(information / scales) > _MAX_CONDITION:
        return None
    return (
        np.linalg.inv(information / scales) / scales * network.dispersion(hypothesis, weights, data)
    )


def newton_step(hypothesis: Hypothesis, weights: Array, data: Data) -> tuple[Array, Array] | None:
    """The step that the estimate still has to take, and its covariance, if that exists."""
    spread = covariance(hypothesis, weights, data)
    if spread is None:
        return None
    gradient = network.gradient(hypothesis, canonical(hypothesis, weights), data)
    return -spread @ gradient[hypothesis.identified] / network.dispersion(
        hypothesis, weights, data
    ), spread


def fisher_scoring(hypothesis: Hypothesis, start: Array, data: Data) -> Array | None:
    """Packed weights at the optimum, or None if the likelihood has no finite maximum."""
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
    # Far enough out, every residual rounds to zero, and so does the step.
    if np.abs(step).max() <= _MAX_RELATIVE_STEP * scale:
        return weights if spread.diagonal().max() < _MAX_CONDITION * scale**2 else None
    # On the way to infinity, standard errors outgrow the weights.
    if spread.diagonal().max() > scale**2:
        return None
    raise CellError("the reference did not converge, so there is nothing to judge by")
